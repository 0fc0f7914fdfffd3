package bus_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
)

// withAndWithoutMiddleware covers both ways in which SendAsync runs.
func withAndWithoutMiddleware(t *testing.T, test func(*world, *bus.Bus)) {
	passThrough := func(next bus.SendFunc) bus.SendFunc { return next }
	for _, middleware := range [][]bus.SendMiddleware{nil, {passThrough}} {
		simply(t, func(w *world) { test(w, w.open(bus.Config{SendMiddleware: middleware})) })
	}
}

func slowly(*transport.Outgoing) (bool, error) {
	time.Sleep(10 * time.Millisecond)
	return true, nil
}

func refuse(kind string) func(*transport.Outgoing) (bool, error) {
	return func(m *transport.Outgoing) (bool, error) {
		time.Sleep(10 * time.Millisecond)
		if m.Type == kind {
			return false, errors.New("not welcome")
		}
		return true, nil
	}
}

func TestAnAcceptedSendOutlivesItsContext(t *testing.T) {
	withAndWithoutMiddleware(t, func(w *world, b *bus.Bus) {
		w.must(b.Endpoint("work", bus.EndpointConfig{Topics: []string{"news"}}).Declare(ctx))
		w.broker.onSend.set(slowly)
		request, end := context.WithCancel(ctx)
		for n := range 100 {
			b.SendAsync(request, "work", large(n))
			b.PublishAsync(request, "news", Note{})
		}
		end()
		w.must(b.Close())
		equal(w, "messages", w.ready(), 200)
	})
}

func TestAHandlersSendsFinishBeforeItsAcknowledgement(t *testing.T) {
	withAndWithoutMiddleware(t, func(w *world, b *bus.Bus) {
		w.must(b.Endpoint("work", bus.EndpointConfig{}).Declare(ctx))
		w.broker.onSend.set(slowly)
		var sentAtAck list[int]
		w.broker.onSettle.set(func(transport.Op) error {
			sentAtAck.add(w.ready())
			return nil
		})
		serveQueue(w, b, "fan-out", bus.EndpointConfig{}, func(ctx context.Context, _ *bus.Message[Note]) error {
			for n := range 200 {
				b.SendAsync(ctx, "work", Scan{N: n})
			}
			return nil
		})
		_, err := b.Send(ctx, "fan-out", Note{})
		w.must(err)
		w.after(time.Minute)
		equal(w, "sent before the acknowledgement", sentAtAck.all()[0], 200)
	})
}

func TestAHandlersFailedSendRetriesItUnlessItWaited(t *testing.T) {
	for waits, wantCalls := range map[bool]int{false: 4, true: 1} {
		withAndWithoutMiddleware(t, func(w *world, b *bus.Bus) {
			w.broker.onSend.set(refuse("Scan"))
			c := serve(w, b, bus.EndpointConfig{}, func(ctx context.Context, _ *bus.Message[Note]) error {
				pending := b.SendAsync(ctx, "next", Scan{})
				if waits {
					time.Sleep(time.Second)
					_, _ = pending.Wait(ctx) // it chooses to go on
				}
				return nil
			})
			w.send(b, Note{})
			w.after(time.Hour)
			equal(w, "calls", len(c.all()), wantCalls)
			if !waits {
				equal(w, "cause", strings.Contains(w.letters()[0].Error, "not welcome"), true)
			}
			w.must(b.Close()) // the retry took care of them
		})
	}
}

func TestAFailureThatNobodyWaitsForIsLoggedAndReturnedByClose(t *testing.T) {
	withAndWithoutMiddleware(t, func(w *world, b *bus.Bus) {
		w.broker.onSend.set(refuse("Scan"))
		ended, end := context.WithCancel(ctx)
		end()
		lost := b.SendAsync(ctx, "work", Scan{})
		b.SendAsync(ctx, "work", Note{"\xff"})
		b.SendAsync(ended, "work", Note{})
		seen := b.SendAsync(ctx, "work", Scan{})
		w.after(time.Second)
		if _, err := seen.Wait(ctx); err == nil {
			w.Fatal("it was refused, and Wait returned nil")
		}
		equal(w, "log lines with its ID", w.logged(lost.ID()), 1)
		err := b.Close()
		if !errors.Is(err, context.Canceled) || !strings.Contains(err.Error(), "3 asynchronous sends failed") || !strings.Contains(err.Error(), "not welcome") {
			w.Fatal(err)
		}
	})
}

func TestASendFromAHandlerThatHasReturnedIsReportedByClose(t *testing.T) {
	withAndWithoutMiddleware(t, func(w *world, b *bus.Bus) {
		w.broker.onSend.set(refuse("Scan"))
		serve(w, b, bus.EndpointConfig{}, func(ctx context.Context, _ *bus.Message[Note]) error {
			time.AfterFunc(time.Second, func() { b.SendAsync(context.WithoutCancel(ctx), "next", Scan{}) })
			return nil
		})
		w.send(b, Note{})
		w.after(time.Minute)
		if err := b.Close(); err == nil || !strings.Contains(err.Error(), "not welcome") {
			w.Fatal(err)
		}
	})
}
