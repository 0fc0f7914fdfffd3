package bus_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

// These are the messages and handlers that could loop, wedge an endpoint or be
// taken for one another.

func TestMessagesThatShareAnIDHaveALetterEach(t *testing.T) {
	type Paid struct{ Text string }
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		w.send(b, Note{"7"}, bus.WithID("order-7"))
		w.send(b, Paid{"7"}, bus.WithID("order-7"))
		w.send(b, Paid{"7"}, bus.WithID("order-7"), bus.WithHeader("tenant", "b"))
		serve(w, b, bus.EndpointConfig{}, failing[any](bus.Permanent(errors.New("no"))))
		equal(w, "letters", len(w.letters()), 3)
	})
}

func TestDerivedIDsTellHeadersApart(t *testing.T) {
	simply(t, func(w *world) {
		b, tenants := w.open(bus.Config{}), map[string]string{}
		serve(w, b, bus.EndpointConfig{}, func(ctx context.Context, m *bus.Message[Note]) error {
			tenant := string(rune('a' + m.Attempt%2))
			id, _ := b.Send(ctx, "next", Note{}, bus.WithHeader("tenant", tenant))
			tenants[id] += tenant
			return errors.New("again")
		})
		w.send(b, Note{})
		w.after(time.Hour)
		equal(w, "IDs", len(tenants), 2)
		for _, seen := range tenants {
			equal(w, "one tenant for an ID", seen[0], seen[1])
		}
	})
}

func TestHandlersThatMisbehaveEndAsDeadLetters(t *testing.T) {
	for _, handle := range []func(context.Context, *bus.Message[Note]) error{
		failing[Note]((*nilError)(nil)),
		failing[Note]((*fs.PathError)(nil)),
		func(context.Context, *bus.Message[Note]) error { runtime.Goexit(); return nil },
	} {
		simply(t, func(w *world) {
			b := w.open(bus.Config{})
			serve(w, b, bus.EndpointConfig{Concurrency: 1}, handle)
			w.send(b, Note{})
			w.after(time.Hour)
			equal(w, "attempts", w.onlyLetter(ledger.Dead, "attempts-exhausted").Attempts, 4)
		})
	}
}

type nilError struct{ text string }

func (e *nilError) Error() string { return e.text }

func TestARetryThatCanNeverBeSentIsADeadLetter(t *testing.T) {
	inWorld(t, memqueue.Config{MaxMessageSize: 2000}, func(w *world) {
		serve(w, w.open(bus.Config{}), bus.EndpointConfig{}, failing[Note](errors.New("no stock")))
		w.inject(transport.Envelope{Body: []byte("{}"), Headers: map[string]string{"h": strings.Repeat("x", 1930)}})
		w.after(time.Minute)
		equal(w, "the first cause is kept", strings.Contains(w.onlyLetter(ledger.Dead, "unsendable").Error, "no stock"), true)
	})
}

func TestAHandlerThatAlwaysOutlastsItsLeaseIsParked(t *testing.T) {
	inWorld(t, memqueue.Config{Lease: 30 * time.Minute}, func(w *world) {
		b := w.open(bus.Config{})
		w.broker.onSettle.set(func(op transport.Op) error {
			if op == transport.Extend {
				return transport.ErrUnavailable
			}
			return nil
		})
		c := serve(w, b, bus.EndpointConfig{}, sleeping[Note](time.Hour))
		w.send(b, Note{})
		w.after(7 * 24 * time.Hour)
		w.onlyLetter(ledger.Review, "outlasts-its-lease")
		// The third delivery does not wait for the second's handler to return, so
		// it may overwrite the count of that one loss.
		if calls := len(c.all()); calls != 10 && calls != 11 {
			w.Errorf("%d calls, want 10 or 11", calls)
		}
	})
}

func TestTwoShortOutagesDaysApartAreNotOneLongOne(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		w.send(b, Note{})
		for range 3 {
			serve(w, b, bus.EndpointConfig{}, failing[Note](bus.Unavailable(errors.New("down")))).stop()
			w.after(48 * time.Hour)
		}
		equal(w, "calls", len(serve[Note](w, b, bus.EndpointConfig{}, nil).all()), 1)
	})
}

// silent answers no read of a blob.
type silent struct{ blobstore.Driver }

func (s silent) Get(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	if strings.HasPrefix(key, "blobs/") {
		<-ctx.Done()
	}
	return s.Driver.Get(ctx, key, offset)
}

func TestATimeoutSpentOnASilentServiceCostsNoAttempt(t *testing.T) {
	simply(t, func(w *world) {
		w.disk.Driver = silent{w.disk.Driver}
		b := w.open(bus.Config{})
		w.send(b, Scan{Image: databus.FromBytes(noise(1, 90_000))})
		for range 2 { // the second waits behind the first
			w.send(b, Scan{N: 1})
		}
		w.broker.onSend.set(func(m *transport.Outgoing) (bool, error) {
			if m.Type == "Note" {
				time.Sleep(20 * time.Second)
				return false, transport.ErrOutcomeUnknown
			}
			return true, nil
		})
		c := serve(w, b, bus.EndpointConfig{HandlerTimeout: time.Second}, func(ctx context.Context, m *bus.Message[Scan]) (err error) {
			if m.Body.N == 1 {
				_, err = b.Send(ctx, "next", Note{})
			} else {
				_, err = m.Body.Image.Open(ctx)
			}
			return err
		})
		w.after(time.Hour)
		if stats := c.Stats(); stats.Retried+stats.DeadLettered > 0 || stats.Deferred < 30 {
			w.Fatalf("%+v", stats)
		}
	})
}

func TestDeploysDoNotParkAHandlerThatIsSlowToStop(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{ShutdownTimeout: time.Second})
		w.send(b, Note{})
		dead := make(chan struct{}) // as if each process had exited
		defer close(dead)
		for range 10 {
			serve(w, w.open(bus.Config{ShutdownTimeout: time.Second}), bus.EndpointConfig{}, func(context.Context, *bus.Message[Note]) error {
				<-dead
				return nil
			}).stop()
		}
		equal(w, "calls", len(serve[Note](w, b, bus.EndpointConfig{}, nil).all()), 1)
	})
}

type (
	page[T any] struct{ Items []T }
	byPointer   struct{ *labelled }
	labelled    struct{ Kind string }
)

func (l labelled) MessageType() string { return l.Kind }

func TestTypeNames(t *testing.T) {
	for want, v := range map[string]any{"page[map[string]*Blob]": page[map[string]*databus.Blob]{}, "Note": renamed{}, "x": byPointer{&labelled{"x"}}, "": (*Note)(nil)} {
		if got := bus.TypeName(v); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		ep := b.Endpoint("work", bus.EndpointConfig{})
		bus.Handle(ep, ignore[byPointer])
		bus.Handle(ep, ignore[io.Reader])
		if err := ep.Run(ctx); err == nil || !strings.Contains(err.Error(), "zero value") || !strings.Contains(err.Error(), "interface") {
			w.Error(err)
		}
		if _, err := b.Send(ctx, "work", (*Note)(nil)); err == nil {
			w.Error("a nil pointer was sent")
		}
	})
}

func TestAFrameThatCouldNotBeReadIsNeverTakenForTheMessage(t *testing.T) {
	simply(t, func(w *world) {
		c := serve[Note](w, w.open(bus.Config{}), bus.EndpointConfig{}, nil)
		unread := map[string]string{"claimbus-unread-frame": "newer"}
		w.inject(transport.Envelope{Headers: unread, Body: transport.Frame(&transport.Envelope{Body: []byte(`{"Text":"readable now"}`)})})
		w.inject(transport.Envelope{Headers: unread, Body: []byte(`{"Text":"still not"}`)})
		w.after(25 * time.Hour)
		equal(w, "calls", len(c.all()), 1)
		equal(w, "text", c.all()[0].Body.Text, "readable now")
		w.onlyLetter(ledger.Dead, "unreadable")
	})
}
