package rabbitmq_test

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/rabbitmq"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func TestRepliesHaveOneKindAndKeepTheirWords(t *testing.T) {
	kinds := []error{transport.ErrUnavailable, transport.ErrDenied, transport.ErrNoRoute, errors.ErrUnsupported}
	for _, c := range []struct {
		code   int
		reason string
		want   error
	}{
		// As LavinMQ words them.
		{404, "NOT_FOUND - Queue 'scans' doesn't exists", transport.ErrNoRoute},
		{404, "NOT_FOUND - Queue 'scans' not declared", transport.ErrNoRoute},
		{404, "NOT_FOUND - Exchange 'scanned' doesn't exists", transport.ErrNoRoute},
		{404, "NOT_FOUND - No exchange 'scanned' in vhost '/'", transport.ErrNoRoute},
		{403, "ACCESS_REFUSED - queue limit in vhost '/' (1) is reached", transport.ErrUnavailable},

		// Names that look like replies.
		{404, "NOT_FOUND - queue 'a - no queue 'b' in vhost '/' has crashed and failed to restart", transport.ErrUnavailable},
		{530, "NOT_ALLOWED - vhost unlimited not found", transport.ErrDenied},
		{530, "NOT_ALLOWED - access to vhost 'a' refused for user 'limit'", transport.ErrDenied},
		{530, "NOT_ALLOWED - access to vhost 'a' refused for user 'u': connection limit (1) is reached", transport.ErrUnavailable},

		{404, "NOT_FOUND - something new", transport.ErrUnavailable},
		{406, "PRECONDITION_FAILED - something new", transport.ErrUnavailable},
		{530, "NOT_ALLOWED - something new in vhost '/'", transport.ErrUnavailable},
		{540, "NOT_IMPLEMENTED - something new", transport.ErrUnavailable},
		{599, "something new", transport.ErrUnavailable},
	} {
		err := rabbitmq.Explain(&amqp.Error{Code: c.code, Reason: c.reason, Server: true})
		for _, kind := range kinds {
			if errors.Is(err, kind) != errors.Is(c.want, kind) || !strings.Contains(err.Error(), c.reason) {
				t.Errorf("%q gave %v, want %v", c.reason, err, c.want)
			}
		}
	}
}

func testQueueLimit(f *fixture, broker *testsvc.RabbitMQ) {
	broker.Ctl(f, "eval", `rabbit_vhost:add(<<"small">>, <<"test">>),
		rabbit_auth_backend_internal:set_permissions(<<"guest">>, <<"small">>, <<".*">>, <<".*">>, <<".*">>, <<"test">>),
		ok = rabbit_vhost_limit:set(<<"small">>, [{<<"max-queues">>, 2}], <<"test">>).`)
	f = f.with(func(u *url.URL) { u.Path = "/small" })
	tr, ch := f.open(), f.foreign()
	q, other := f.queue(tr), f.foreignQueue(ch, nil)
	for _, err := range []error{tr.Declare(f.ctx, uniqueName(), nil), send(f.ctx, tr, q, delayed(time.Second))[0]} {
		if f.wantError(err, transport.ErrUnavailable); !strings.Contains(err.Error(), "queue limit in vhost") {
			f.Errorf("the error lacks the broker's words: %v", err)
		}
	}

	s := f.service()
	var attempt atomic.Int64
	s.run(q.Name, bus.EndpointConfig{Backoff: []time.Duration{1500 * time.Millisecond}}, func(_ context.Context, m *bus.Message[order]) error {
		if attempt.Store(int64(m.Attempt)); m.Attempt == 1 {
			return errors.New("failed on purpose")
		}
		return nil
	})
	_, err := s.bus.Send(f.ctx, q.Name, order{})
	f.must(err)
	f.eventually("the handler fails", func() bool { return attempt.Load() == 1 })
	time.Sleep(time.Second) // for the retry to be refused
	_, err = ch.QueueDelete(other.Name, false, false, false)
	f.must(err)
	f.eventually("the retry comes once there is room", func() bool {
		s.expectNoDeadLetters()
		return attempt.Load() == 2
	})
	// There is room for no second delay queue, so the first stands in.
	f.must(send(f.ctx, tr, q, delayed(4*time.Second))...)
}
