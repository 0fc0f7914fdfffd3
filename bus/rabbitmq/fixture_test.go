package rabbitmq_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/url"
	"strconv"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"go.uber.org/goleak"

	"github.com/claimbus/claimbus/bus/rabbitmq"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
	"github.com/claimbus/claimbus/internal/testrig/faultproxy"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is a test and its broker. Its helpers end the test on an error.
type fixture struct {
	*testing.T
	ctx context.Context
	url string
}

func newFixture(t *testing.T, brokerURL string) *fixture {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	return &fixture{T: t, ctx: ctx, url: brokerURL}
}

// together runs subtests at once, however few cores there are.
func together(t *testing.T, brokerURL string, tests map[string]func(*fixture)) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(newFixture(t, brokerURL)) }) })
	}
	running.Wait()
}

func uniqueName() string { return "test-" + rand.Text()[:12] }

func (f *fixture) must(errs ...error) {
	f.Helper()
	if err := errors.Join(errs...); err != nil {
		f.Fatal(err)
	}
}

// wantError checks that err matches want and, unless that is wanted, does not
// leave the outcome open.
func (f *fixture) wantError(err, want error) {
	f.Helper()
	if !errors.Is(err, want) || errors.Is(err, transport.ErrOutcomeUnknown) != errors.Is(want, transport.ErrOutcomeUnknown) {
		f.Fatalf("got error %v, want %v", err, want)
	}
}

func (f *fixture) eventually(what string, done func() bool) {
	f.Helper()
	for !done() {
		if pause.For(f.ctx, 10*time.Millisecond) != nil {
			f.Fatal("timed out waiting until", what)
		}
	}
}

func (f *fixture) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(f.ctx, d)
	f.Cleanup(cancel)
	return ctx
}

// with returns the fixture with another URL.
func (f *fixture) with(change func(*url.URL)) *fixture {
	u, err := url.Parse(f.url)
	f.must(err)
	change(u)
	return &fixture{T: f.T, ctx: f.ctx, url: u.String()}
}

func (f *fixture) proxied() (*fixture, *faultproxy.Proxy) {
	var proxy *faultproxy.Proxy
	return f.with(func(u *url.URL) {
		proxy = faultproxy.Start(f, u.Host)
		u.Host = proxy.Address()
	}), proxy
}

func (f *fixture) open() *rabbitmq.Transport {
	f.Helper()
	tr, err := transport.Open(f.ctx, f.url)
	f.must(err)
	f.Cleanup(func() { _ = tr.Close() })
	return tr.(*rabbitmq.Transport)
}

// openOver opens a transport whose sockets are wrapped.
func (f *fixture) openOver(wrap func(net.Conn) net.Conn) *rabbitmq.Transport {
	f.Helper()
	uri, err := amqp.ParseURI(f.url)
	f.must(err)
	tr, err := rabbitmq.New(rabbitmq.Config{
		Hosts:    []string{net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port))},
		Username: uri.Username, Password: uri.Password, VirtualHost: uri.Vhost, Heartbeat: time.Minute,
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return wrap(conn), nil
		},
	})
	f.must(err)
	f.Cleanup(func() { _ = tr.Close() })
	return tr
}

// rewriting changes what is written, to make the broker act as a later version.
func rewriting(change func([]byte) []byte) func(net.Conn) net.Conn {
	return func(conn net.Conn) net.Conn { return rewritingConn{conn, change} }
}

type rewritingConn struct {
	net.Conn
	change func([]byte) []byte
}

func (c rewritingConn) Write(p []byte) (int, error) { return c.Conn.Write(c.change(bytes.Clone(p))) }

// as returns the fixture with another user.
func (f *fixture) as(user *url.Userinfo) *fixture {
	return f.with(func(u *url.URL) { u.User = user })
}

// queue declares a queue, and removes it when the test ends.
func (f *fixture) queue(tr *rabbitmq.Transport, topics ...string) transport.Address {
	f.Helper()
	q := transport.Address{Name: uniqueName()}
	f.must(tr.Declare(f.ctx, q.Name, topics))
	f.Cleanup(func() { _ = tr.Remove(f.within(5*time.Second), q.Name) })
	return q
}

// foreign is a channel of other software.
func (f *fixture) foreign() *amqp.Channel {
	f.Helper()
	conn, err := amqp.Dial(f.url)
	f.must(err)
	f.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	f.must(err)
	return ch
}

func (f *fixture) foreignQueue(ch *amqp.Channel, args amqp.Table) transport.Address {
	f.Helper()
	q, err := ch.QueueDeclare(uniqueName(), true, false, false, false, args)
	f.must(err)
	f.Cleanup(func() { _, _ = ch.QueueDelete(q.Name, false, false, false) })
	return transport.Address{Name: q.Name}
}

func message(size int) transport.Outgoing {
	return transport.Outgoing{Envelope: transport.Envelope{ID: uniqueName(), Body: make([]byte, size)}}
}

func messages(n int) []transport.Outgoing {
	msgs := make([]transport.Outgoing, n)
	for i := range msgs {
		msgs[i] = message(10)
	}
	return msgs
}

func delayed(d time.Duration) transport.Outgoing {
	m := message(10)
	m.Delay = d
	return m
}

// noDeclare is msgs as a bus with NoDeclare sends them.
func noDeclare(msgs ...transport.Outgoing) []transport.Outgoing {
	for i := range msgs {
		msgs[i].NoDeclare = true
	}
	return msgs
}

func send(ctx context.Context, tr transport.Transport, to transport.Address, msgs ...transport.Outgoing) []error {
	errs := make([]error, len(msgs))
	tr.Send(ctx, to, msgs, errs)
	return errs
}

func (f *fixture) receiver(tr transport.Transport, from transport.Address, prefetch int) transport.Receiver {
	f.Helper()
	r, err := tr.OpenReceiver(f.ctx, from.Name, prefetch)
	f.must(err)
	f.Cleanup(func() { _ = r.Close() })
	return r
}

func (f *fixture) receive(r transport.Receiver, n int) (all []*transport.Delivery) {
	f.Helper()
	for len(all) < n {
		ds, err := r.Receive(f.ctx, n-len(all))
		f.must(err)
		all = append(all, ds...)
	}
	return all
}

func (f *fixture) settle(r transport.Receiver, op transport.Op, ds ...*transport.Delivery) error {
	errs := make([]error, len(ds))
	r.Settle(f.ctx, op, ds, errs)
	return errors.Join(errs...)
}

func (f *fixture) awaitReady(tr transport.Transport, q transport.Address, want int) {
	f.Helper()
	f.eventually("the queue has the right length", func() bool {
		n, err := tr.Ready(f.ctx, q.Name)
		return err == nil && n == want
	})
}
