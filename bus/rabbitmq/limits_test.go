package rabbitmq_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

const lowLimit = 100_000

// TestOldestBroker has the smallest frames, which RabbitMQ 4 no longer allows.
func TestOldestBroker(t *testing.T) {
	t.Parallel()
	broker := testsvc.StartOldestRabbitMQ(t, "frame_max = 4096")
	tests := driverTests()
	tests["SmallFrames"] = testSmallFrames
	runSuite(t, broker.URL)
	together(t, broker.URL, tests)
}

func TestRestrictedBroker(t *testing.T) {
	t.Parallel()
	secure := testsvc.NewRabbitMQTLS(t)
	broker := testsvc.StartRabbitMQ(t, append(secure.Config,
		"frame_max = 8192", "channel_max = 16", "max_message_size = 100000", "consumer_timeout = 1000")...)
	broker.Ctl(t, "eval", "application:set_env(rabbit, channel_tick_interval, 500).") // how often it checks the timeout
	together(t, broker.URL, map[string]func(*fixture){
		"SmallFrames":        testSmallFrames,
		"LowLimit":           testLowLimit,
		"Refit":              testRefit,
		"LongHandler":        testLongHandler,
		"TLS":                func(f *fixture) { testTLS(f, secure) },
		"Conversation":       testConversation,
		"ManyReceivers":      func(f *fixture) { testManyReceivers(f, 50) },
		"QueueLimit":         func(f *fixture) { testQueueLimit(f, broker) },
		"RequestPermissions": func(f *fixture) { testRequestPermissions(f, broker) },
		"Permissions":        func(f *fixture) { testPermissions(f, broker) },
	})
}

// testSmallFrames delays its messages, so that the broker adds headers too.
func testSmallFrames(f *fixture) {
	tr := f.open()
	q := transport.Address{Name: uniqueName() + strings.Repeat("q", 238)}
	f.must(tr.Declare(f.ctx, q.Name, nil))
	sent := map[string]map[string]string{}
	var msgs []transport.Outgoing
	for size := 2000; size < 9000; size += 31 {
		m := delayed(time.Second)
		m.Headers = map[string]string{"padding": strings.Repeat("p", size)}
		msgs, sent[m.ID] = append(msgs, m), m.Headers
	}
	f.must(send(f.ctx, tr, q, msgs...)...)
	for _, d := range f.receive(f.receiver(tr, q, len(msgs)), len(msgs)) {
		if !maps.Equal(d.Headers, sent[d.ID]) {
			f.Fatalf("got headers %.60q", d.Headers)
		}
	}
}

func testLowLimit(f *fixture) {
	tr := f.open()
	q := f.queue(tr)
	var msgs []transport.Outgoing
	for _, size := range []int{10, 5000, 10, lowLimit + 1, 10, 3 * lowLimit, lowLimit, 10} {
		msgs = append(msgs, message(size))
	}
	var want []string
	for i, err := range send(f.ctx, tr, q, msgs...) {
		if len(msgs[i].Body) <= lowLimit {
			f.must(err)
			want = append(want, msgs[i].ID)
		} else if tooLarge, ok := errors.AsType[*transport.TooLargeError](err); !ok || tooLarge.Limit != lowLimit {
			f.Errorf("message %d: %v", i, err)
		}
	}
	f.awaitReady(tr, q, len(want))
	for i, d := range f.receive(f.receiver(tr, q, len(want)), len(want)) {
		if d.ID != want[i] {
			f.Errorf("message %d is out of order, or a repeat", i)
		}
	}
}

func testLongHandler(f *fixture) {
	tr, other := f.open(), f.foreign()
	ours, theirs := f.queue(tr), f.foreignQueue(other, nil)
	f.must(send(f.ctx, tr, ours, message(1))[0], send(f.ctx, tr, theirs, message(1))[0])
	r := f.receiver(tr, ours, 1)
	d := f.receive(r, 1)[0]
	f.must(r.(transport.Pusher).SetPrefetch(f.ctx, 2)) // the delivery outlives its consumer

	// A plain consumer that starts later shows when the timeout has struck.
	_, err := other.Consume(theirs.Name, "", false, false, false, false, nil)
	f.must(err)
	f.eventually("the broker drops the plain consumer", other.IsClosed)
	time.Sleep(time.Second)
	f.must(f.settle(r, transport.Ack, d))
}

func testTLS(f *fixture, secure testsvc.RabbitMQTLS) {
	over := func(user *url.Userinfo, params url.Values) transport.Transport {
		return f.with(func(u *url.URL) {
			u.Scheme, u.User, u.Host, u.RawQuery = "amqps", user, secure.Address, params.Encode()
		}).open()
	}
	params := url.Values{"cacertfile": {secure.CAFile}, "certfile": {secure.CertFile}, "keyfile": {secure.KeyFile}}
	changed := func(change func(url.Values)) url.Values {
		clone := maps.Clone(params)
		change(clone)
		return clone
	}
	q := f.queue(f.open())
	for _, tr := range []transport.Transport{
		over(nil, params),
		over(url.User("nobody"), changed(func(v url.Values) { v.Set("auth_mechanism", "external") })),
	} {
		f.must(send(f.ctx, tr, q, message(lowLimit))...)
		r := f.receiver(tr, q, 1)
		f.must(f.settle(r, transport.Ack, f.receive(r, 1)...), r.Close())
	}
	f.wantError(send(f.ctx, over(nil, changed(func(v url.Values) { v.Del("cacertfile") })), q, message(1))[0], transport.ErrDenied)
	f.wantError(send(f.ctx, over(nil, changed(func(v url.Values) { v.Set("server_name_indication", "other.test") })), q, message(1))[0], transport.ErrDenied)
	// The broker's reset can overtake the alert that says why.
	f.eventually("a client with no certificate is denied", func() bool {
		err := send(f.ctx, over(nil, url.Values{"cacertfile": {secure.CAFile}}), q, message(1))[0]
		if err == nil {
			f.Fatal("a client with no certificate got in")
		}
		return errors.Is(err, transport.ErrDenied)
	})
}

// testRefit sends through the bus, which must learn a limit lower than its own.
func testRefit(f *fixture) {
	const count = 60
	s, queue := f.service(), uniqueName()
	data := make([]byte, 3*lowLimit)
	_, _ = rand.Read(data)
	size := func(n int64) int { return []int{100, lowLimit / 2, len(data)}[n%3] }

	var senders sync.WaitGroup
	for n := range int64(count) {
		senders.Go(func() {
			header := bus.WithHeader("note", strings.Repeat("h", int(n)*200))
			if _, err := s.bus.Send(f.ctx, queue, order{Number: n, Data: data[:size(n)]}, header); err != nil {
				f.Error(err)
			}
		})
	}
	senders.Wait()
	f.awaitReady(f.open(), transport.Address{Name: queue}, count) // so none was repeated

	var handled atomic.Int64
	s.run(queue, bus.EndpointConfig{}, func(_ context.Context, m *bus.Message[order]) error {
		if n := m.Body.Number; !bytes.Equal(m.Body.Data, data[:size(n)]) || len(m.Headers["note"]) != int(n)*200 {
			f.Errorf("message %d was changed", n)
		}
		handled.Add(1)
		return nil
	})
	f.eventually("all are handled", func() bool { return handled.Load() == count })
}
