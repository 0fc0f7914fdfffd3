package rabbitmq_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/url"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus/rabbitmq"
	"github.com/claimbus/claimbus/bus/transport"
)

const greeting = "AMQP\x00\x00\x09\x01"

func testOutage(f *fixture) {
	q := f.queue(f.open())
	f, proxy := f.proxied()
	proxy.Refuse(true)
	tr := f.open()
	for range 1000 {
		f.wantError(send(f.ctx, tr, q, message(1))[0], transport.ErrUnavailable)
	}
	if n := proxy.Accepted(); n > 50 {
		f.Errorf("1000 sends dialled %d times", n)
	}
	proxy.Refuse(false)
	f.eventually("the broker is back", func() bool { return tr.Ping(f.ctx) == nil })
	f.must(send(f.ctx, tr, q, message(1))...)
	f.awaitReady(tr, q, 1)
}

type writerFunc func([]byte) (int, error)

func (w writerFunc) Write(p []byte) (int, error) { return w(p) }

// A connection that breaks while logging in is an outage, not a wrong password.
func testCutDuringLogin(f *fixture) {
	for writes := range 3 {
		f, proxy := f.proxied()
		proxy.Tap(func() io.Writer {
			left := writes
			return writerFunc(func(p []byte) (int, error) {
				if left--; left < 0 {
					return 0, io.ErrClosedPipe
				}
				return len(p), nil
			})
		})
		if err := f.open().Ping(f.ctx); !errors.Is(err, transport.ErrUnavailable) || errors.Is(err, transport.ErrDenied) {
			f.Errorf("cut after %d writes: %v", writes, err)
		}
	}
}

func testSilentNetwork(f *fixture) {
	q := f.queue(f.open())
	f, proxy := f.with(func(u *url.URL) { u.RawQuery = "heartbeat=3" }).proxied()
	tr := f.open()
	f.must(send(f.ctx, tr, q, message(1))...)
	r := f.receiver(tr, q, 1)
	d := f.receive(r, 1)[0]

	proxy.Stall(true)
	f.wantError(send(f.ctx, tr, q, message(1))[0], transport.ErrOutcomeUnknown)
	_, err := r.Receive(f.ctx, 1)
	f.wantError(err, transport.ErrUnavailable)
	<-d.Lost
}

func testBlockedWrite(f *fixture) {
	q := f.queue(f.open())
	f, proxy := f.with(func(u *url.URL) { u.RawQuery = "heartbeat=60" }).proxied()
	tr := f.open()
	large := message(1 << 20)
	f.must(send(f.ctx, tr, q, large)...)
	r := f.receiver(tr, q, 1)

	proxy.Stall(true)
	batch := make([]transport.Outgoing, 256)
	for i := range batch {
		batch[i] = large
	}
	errs := send(f.within(2*time.Second), tr, q, batch...)
	f.wantError(errs[0], transport.ErrOutcomeUnknown)
	f.wantError(errs[len(errs)-1], context.DeadlineExceeded) // never written, so never buffered

	start := time.Now()
	if f.must(r.Close(), tr.Close()); time.Since(start) > 45*time.Second {
		f.Error("closing waited for the heartbeat to fail")
	}
}

func testStaleAcknowledgement(f *fixture) {
	direct := f.open()
	q := f.queue(direct)
	f.must(send(f.ctx, direct, q, message(1))...)
	f, proxy := f.proxied()
	tr := f.open()
	old := f.receiver(tr, q, 1)
	stale := f.receive(old, 1)[0]
	proxy.Cut()
	<-stale.Lost

	// The new channel has the same number, and its delivery the same tag.
	fresh := f.receiver(tr, q, 1)
	f.receive(fresh, 1)
	f.wantError(f.settle(old, transport.Ack, stale), transport.ErrLeaseLost)
	f.wantError(f.settle(fresh, transport.Ack, stale), transport.ErrLeaseLost)
	f.must(fresh.Close())
	f.awaitReady(direct, q, 1)
}

// testSecondGreeting provokes the broker's true reply to a repeated greeting.
func testSecondGreeting(f *fixture) {
	var socket net.Conn
	conn, err := amqp.DialConfig(f.url, amqp.Config{Dial: func(network, address string) (_ net.Conn, err error) {
		socket, err = net.Dial(network, address)
		return socket, err
	}})
	f.must(err)
	closed := conn.NotifyClose(make(chan *amqp.Error, 1))
	_, err = io.WriteString(socket, greeting)
	f.must(err)
	err = rabbitmq.Explain(<-closed)
	if f.wantError(err, transport.ErrUnavailable); !strings.Contains(err.Error(), "second AMQP greeting") {
		f.Errorf("got %q", err)
	}
}
