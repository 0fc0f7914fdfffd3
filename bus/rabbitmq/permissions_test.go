package rabbitmq_test

import (
	"bytes"
	"context"
	"errors"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// testPermissions runs each role with just what the documentation gives it.
func testPermissions(f *fixture, broker *testsvc.RabbitMQ) {
	users, store, admin := broker.AddDocumentedUsers(f), memstore.New(), f.open()
	user := func(role string) *fixture {
		if users[role] == nil {
			f.Fatalf("the role %q is not documented", role)
		}
		return f.as(users[role])
	}
	as := func(role string) *service {
		return user(role).serviceWith(bus.Config{Store: store, NoDeclare: strings.Contains(role, "NoDeclare")})
	}
	q, topic := transport.Address{Name: "scans"}, transport.Address{Name: "scanned", Topic: true}

	// Each message fails once, so that the endpoint has to retry it.
	var handled sync.Map
	handle := func(_ context.Context, m *bus.Message[order]) error {
		if m.Attempt == 1 {
			return errors.New("failed on purpose")
		}
		handled.Store(m.ID, true)
		return nil
	}
	var ids []string
	sent := func(id string, err error) {
		f.Helper()
		f.must(err)
		ids = append(ids, id)
	}
	handleAllAs := func(role string) {
		s := as(role)
		stop := s.run(q.Name, bus.EndpointConfig{Topics: []string{topic.Name}, Backoff: []time.Duration{time.Second}}, handle)
		defer stop()
		for _, id := range ids {
			f.eventually("all are handled as "+role, func() bool {
				s.expectNoDeadLetters()
				_, done := handled.Load(id)
				return done
			})
		}
		f.must(s.bus.Health(f.ctx))
	}

	// Nothing exists yet, so each creates what it needs.
	_, err := as("Publisher").bus.Publish(f.ctx, topic.Name, order{})
	f.must(err, f.foreign().ExchangeDeclarePassive(topic.Name, "fanout", true, false, false, false, nil))
	sent(as("Sender").bus.Send(f.ctx, q.Name, order{}))
	sent(as("Sender").bus.Send(f.ctx, q.Name, order{}, bus.WithDelay(2500*time.Millisecond)))
	f.must(send(f.ctx, user("Sender that delays").open(), q, delayed(time.Hour))...)
	f.must(f.foreign().ExchangeDelete(topic.Name, false, false))
	handleAllAs("Endpoint")

	var senders sync.WaitGroup
	var mu sync.Mutex
	for _, role := range []string{"Publisher", "Publisher with `NoDeclare`", "Sender with `NoDeclare`"} {
		b := as(role).bus
		send, to := b.Send, q.Name
		if strings.HasPrefix(role, "Publisher") {
			send, to = b.Publish, topic.Name
		}
		senders.Go(func() {
			id, err := send(f.ctx, to, order{})
			if err := errors.Join(err, b.Health(f.ctx)); err != nil {
				f.Errorf("%s: %v", role, err)
			}
			mu.Lock()
			defer mu.Unlock()
			ids = append(ids, id)
		})
	}
	if senders.Wait(); f.Failed() {
		return
	}
	handleAllAs("Endpoint with `NoDeclare`")
	testWithoutLooking(user("Endpoint with `NoDeclare`"), q)

	endpoint := user("Endpoint").open()
	f.wantError(endpoint.Declare(f.ctx, "other", nil), transport.ErrDenied)
	for _, err := range send(f.ctx, endpoint, transport.Address{Name: "amq.fanout", Topic: true}, messages(3)...) {
		f.wantError(err, transport.ErrDenied)
	}
	f.must(endpoint.Unsubscribe(f.ctx, q.Name, topic.Name))
	f.must(admin.Declare(f.ctx, q.Name, []string{topic.Name}))
	f.must(user("Unsubscribe").open().Unsubscribe(f.ctx, q.Name, topic.Name))
	f.wantUnheard(f.ctx, admin, topic)

	testLongNamePermissions(f, broker)
}

// testWithoutLooking plays RabbitMQ 4.2.6 and 4.3.0, where a passive declare
// needs what any declare needs, by clearing the passive bit.
func testWithoutLooking(f *fixture, q transport.Address) {
	declare := "\x00\x32\x00\x0a\x00\x00" + string(rune(len(q.Name))) + q.Name
	tr := f.openOver(rewriting(func(p []byte) []byte { return bytes.ReplaceAll(p, []byte(declare+"\x03"), []byte(declare+"\x02")) }))
	f.wantError(tr.Declare(f.ctx, q.Name, nil), transport.ErrDenied)

	f.must(send(f.ctx, tr, q, noDeclare(message(1))...)...)
	f.eventually("the message is counted", func() bool {
		n, err := tr.Ready(f.ctx, q.Name)
		f.must(err)
		return n > 0
	})
	f.wantError(send(f.ctx, tr, q, noDeclare(delayed(24*time.Hour))...)[0], errors.ErrUnsupported)
}

// testLongNamePermissions has a queue whose delay queues get shortened names.
func testLongNamePermissions(f *fixture, broker *testsvc.RabbitMQ) {
	q := transport.Address{Name: strings.Repeat("q", 101)}
	usual, shortened := q.Name+`(\.claimbus-delay\..*)?`, q.Name[:68]+`~[0-9a-f]{24}\.claimbus-delay\..*`
	endpoint := func(names string) testsvc.RabbitMQPermissions {
		return testsvc.RabbitMQPermissions{Configure: "^(" + names + ")$", Write: "^(" + names + `|amq\.default)$`, Read: "^(" + names + ")$"}
	}
	users := broker.AddUsers(f, map[string]testsvc.RabbitMQPermissions{"usual": endpoint(usual), "both": endpoint(usual + "|" + shortened)})
	sendAs := func(user *url.Userinfo) error {
		tr := f.as(user).open()
		f.must(tr.Declare(f.ctx, q.Name, nil))
		return send(f.ctx, tr, q, delayed(time.Hour))[0]
	}
	// The endpoint then does the waiting.
	if err := sendAs(users["usual"]); !errors.Is(err, errors.ErrUnsupported) || errors.Is(err, transport.ErrDenied) {
		f.Errorf("with the usual pattern: %v", err)
	}
	f.must(sendAs(users["both"]))
}
