package bus_test

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

type renamed struct{}

func (*renamed) MessageType() string { return "Note" }

func ignore[T any](context.Context, *bus.Message[T]) error { return nil }

func TestRunReportsMistakes(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		twice := b.Endpoint("work", bus.EndpointConfig{})
		bus.Handle(twice, ignore[renamed])
		for want, ep := range map[string]*bus.Endpoint{
			`both take the type name "Note"`: twice,
			"Concurrency":                    b.Endpoint("work", bus.EndpointConfig{Concurrency: -1}),
			"needs a name":                   b.Endpoint("work", bus.EndpointConfig{Topics: []string{""}}),
			"no such queue":                  w.open(bus.Config{NoDeclare: true}).Endpoint("work", bus.EndpointConfig{}),
		} {
			bus.Handle(ep, ignore[Note])
			if err := ep.Run(ctx); err == nil || !strings.Contains(err.Error(), want) {
				w.Errorf("got %v, want %s", err, want)
			}
		}
		if err := b.Endpoint("work", bus.EndpointConfig{}).Run(ctx); err == nil {
			w.Error("it ran with no handler")
		}
	})
}

func TestForeignMessages(t *testing.T) {
	simply(t, func(w *world) {
		c := serve(w, w.open(bus.Config{}), bus.EndpointConfig{}, func(context.Context, *bus.Message[Note]) error { return errors.New("no") })
		for range 2 { // alike, and with no ID or type
			w.inject(transport.Envelope{Body: []byte(`{"text":"from afar"}`)})
		}
		w.after(time.Hour)
		ids := map[string]int{}
		for _, m := range c.all() {
			ids[m.ID]++
			equal(w, "text", m.Body.Text, "from afar")
		}
		if len(c.all()) != 8 || len(ids) != 2 || len(w.letters()) != 2 {
			w.Fatalf("calls by ID %v, %d letters", ids, len(w.letters()))
		}
	})
}

func TestAnEndpointStartsWhileTheBrokerIsDown(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		w.broker.down.Store(true)
		c := serve[Note](w, b, bus.EndpointConfig{}, nil)
		w.send(b, Note{})
		w.after(time.Hour)
		equal(w, "unhealthy", errors.Is(b.Health(ctx), bus.ErrUnavailable), true)
		w.broker.down.Store(false)
		w.after(time.Minute)
		equal(w, "calls", len(c.all()), 1)
		w.must(b.Health(ctx))
	})
}

func sleeping[T any](d time.Duration) func(context.Context, *bus.Message[T]) error {
	return func(ctx context.Context, _ *bus.Message[T]) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func TestShutdownIsStagedAndCostsNoAttempt(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{ShutdownTimeout: 10 * time.Second})
		for _, work := range []string{"5s", "1h", "stuck", "prefetched", "prefetched"} {
			w.send(b, Note{work})
		}
		stuck := make(chan struct{})
		defer close(stuck)
		c := serve(w, b, bus.EndpointConfig{Concurrency: 3}, func(ctx context.Context, m *bus.Message[Note]) error {
			d, err := time.ParseDuration(m.Body.Text)
			if err != nil {
				<-stuck
			}
			if err := sleeping[Note](d)(ctx, m); err != nil {
				return err
			}
			_, err = b.Send(ctx, "next", Note{}) // still possible during Close
			return err
		})
		start := time.Now()
		w.must(b.Close())
		equal(w, "time to close", time.Since(start), 12*time.Second)
		equal(w, "handled", c.Stats().Handled, 1)

		rest := serve[Note](w, w.open(bus.Config{}), bus.EndpointConfig{}, nil).all()
		equal(w, "left for the next instance", len(rest), 4)
		for _, m := range rest {
			equal(w, "attempt", m.Attempt, 1)
		}
	})
}

func TestManyDeploysParkNothing(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{ShutdownTimeout: time.Second})
		w.send(b, large(1))
		for range 20 {
			serve(w, b, bus.EndpointConfig{}, sleeping[Scan](time.Hour)).stop()
		}
		equal(w, "attempt", serve[Scan](w, b, bus.EndpointConfig{}, nil).all()[0].Attempt, 1)
		equal(w, "letters and counters", len(w.letters())+len(w.keys("counters")), 0)
	})
}

func TestStartingAndStoppingLeaksNothing(t *testing.T) {
	simply(t, func(w *world) { // synctest fails the test if a goroutine is left
		b := w.open(bus.Config{})
		for range 300 {
			w.send(b, Note{})
		}
		for range 250 {
			running, stop := context.WithCancel(ctx)
			ep := b.Endpoint("work", bus.EndpointConfig{Concurrency: 1, MaxPrefetch: 50})
			bus.Handle(ep, func(context.Context, *bus.Message[Note]) error {
				stop()
				return nil
			})
			w.must(ep.Run(running))
		}
		equal(w, "unread messages", w.ready(), 50)
	})
}

func TestPausingAnEndpointHandsBackItsPrefetch(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		for range 10 {
			w.send(b, Note{})
		}
		c := serve(w, b, bus.EndpointConfig{Concurrency: 2}, sleeping[Note](time.Hour))
		c.Pause()
		w.after(2 * time.Hour)
		if stats := c.Stats(); stats.Handled != 2 || w.ready() != 8 || !stats.Paused || b.Health(ctx) != nil {
			w.Fatalf("%+v, %d ready", stats, w.ready())
		}
		c.Resume()
		w.after(5 * time.Hour)
		equal(w, "handled", c.Stats().Handled, 10)
	})
}

func TestALeaseIsRenewedAndItsLossCancelsTheHandler(t *testing.T) {
	inWorld(t, memqueue.Config{Lease: 30 * time.Second}, func(w *world) {
		b := w.open(bus.Config{})
		c := serve(w, b, bus.EndpointConfig{}, sleeping[Note](90*time.Second))
		w.broker.onSettle.set(func(transport.Op) error { // so that it finishes during a renewal
			time.Sleep(7 * time.Second)
			return nil
		})
		w.send(b, Note{})
		w.after(time.Hour)
		equal(w, "calls", len(c.all()), 1)

		w.broker.onSettle.set(func(transport.Op) error { return transport.ErrUnavailable })
		w.send(b, Note{})
		w.after(10 * time.Minute)
		equal(w, "handled with no lease", c.Stats().Handled, 1)
		w.broker.onSettle.clear()
		w.after(time.Hour)
		all := c.all()
		if stats := c.Stats(); stats.Handled != 2 || all[len(all)-1].Attempt != 1 || len(w.letters()) > 0 {
			w.Fatalf("%+v", stats)
		}
	})
}

func TestPrefetchFollowsThePaceOfWork(t *testing.T) {
	for work, want := range map[time.Duration][2]int64{time.Millisecond: {256, 1024}, time.Minute: {4, 8}} {
		simply(t, func(w *world) {
			b := w.open(bus.Config{})
			for range 3000 {
				b.SendAsync(ctx, "work", Note{})
			}
			c := serve(w, b, bus.EndpointConfig{Concurrency: 4}, sleeping[Note](work))
			w.after(200 * work)
			if held := c.Stats().InHand; held < want[0] || held > want[1] {
				w.Errorf("%d in hand with %v of work each", held, work)
			}
		})
	}
}

func TestMemoryInHandlersIsBounded(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{MaxBytesInFlight: 250_000})
		for range 8 {
			w.send(b, large(1))
		}
		w.send(b, Scan{Thumb: noise(1, 1<<20)}) // over the budget, so it goes alone
		c := serve(w, b, bus.EndpointConfig{}, sleeping[Scan](time.Minute))
		equal(w, "running at once", len(c.all()), 2)
		w.after(time.Hour)
		equal(w, "handled", c.Stats().Handled, 9)
	})
}

func TestReadersCloseWithTheHandler(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{})
		var forgotten atomic.Pointer[io.ReadCloser]
		serve(w, b, bus.EndpointConfig{}, func(_ context.Context, m *bus.Message[Scan]) error {
			r, err := m.Body.Image.Open(ctx)
			forgotten.Store(&r)
			return err
		})
		w.send(b, Scan{Image: databus.FromBytes(noise(1, 90_000))})
		w.after(0)
		if _, err := (*forgotten.Load()).Read(make([]byte, 1)); !errors.Is(err, fs.ErrClosed) {
			w.Fatal(err)
		}
	})
}

func TestMarksMoveOnlyWhileTheQueueEmpties(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(bus.Config{ForeignQueues: []string{"theirs"}})
		caughtUp := func() time.Time {
			marks, err := ledger.New(w.store, nil).Marks(ctx, "")
			w.must(err)
			equal(w, "marks", len(marks), 1)
			return marks[0].CaughtUp
		}
		_, err := b.Send(ctx, "theirs", large(1))
		w.must(err)
		for range 5 {
			w.send(b, large(1))
		}
		c := serve(w, b, bus.EndpointConfig{Concurrency: 1}, sleeping[Scan](time.Hour))
		w.after(2 * time.Hour)
		equal(w, "held with a backlog", caughtUp().IsZero(), true)
		equal(w, "holds while handling", len(w.keys("holds")), 2)
		w.after(10 * time.Hour)
		if lag := time.Since(caughtUp()); lag < 90*time.Minute || lag > 140*time.Minute {
			w.Fatalf("the mark lags by %v", lag)
		}

		c.stop()
		for range 5 { // consumers that run for a moment, as from cron
			w.after(24 * time.Hour)
			serve[Scan](w, b, bus.EndpointConfig{}, nil).stop()
		}
		equal(w, "lag", time.Since(caughtUp()), 72*time.Hour)
	})
}

// distant takes 20 ms for each receive, of ten messages at most.
type distant struct{ transport.Transport }

func (d distant) Caps() transport.Caps {
	caps := d.Transport.Caps()
	caps.MaxBatch, caps.Receives = 10, 4
	return caps
}

func (d distant) OpenReceiver(ctx context.Context, queue string, prefetch int) (transport.Receiver, error) {
	r, err := d.Transport.OpenReceiver(ctx, queue, prefetch)
	return distantReceiver{r}, err
}

type distantReceiver struct{ transport.Receiver }

func (r distantReceiver) Receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	time.Sleep(20 * time.Millisecond)
	return r.Receiver.Receive(ctx, limit)
}

func TestABacklogIsFetchedSideBySide(t *testing.T) {
	simply(t, func(w *world) {
		w.broker.Transport = distant{w.broker.Transport}
		b := w.open(bus.Config{})
		for range 2000 {
			w.send(b, Note{})
		}
		c := serve[Note](w, b, bus.EndpointConfig{}, nil)
		w.after(1500 * time.Millisecond) // one call at a time would take 4 s
		equal(w, "handled", c.Stats().Handled, 2000)
		for range 10 { // the spare calls end, and the last one stays
			w.send(b, Note{})
			w.after(time.Second)
		}
		equal(w, "handled", c.Stats().Handled, 2010)
	})
}

// slowToRefuse takes ten seconds to say that a queue is missing.
type slowToRefuse struct{ transport.Transport }

func (s slowToRefuse) OpenReceiver(context.Context, string, int) (transport.Receiver, error) {
	return slowRefusal{}, nil
}

type slowRefusal struct{ transport.Receiver }

func (slowRefusal) Receive(context.Context, int) ([]*transport.Delivery, error) {
	time.Sleep(10 * time.Second)
	return nil, transport.ErrNoRoute
}

func (slowRefusal) Close() error { return nil }

func TestRunReportsAMistakeThatTheBrokerIsSlowToName(t *testing.T) {
	simply(t, func(w *world) {
		w.broker.Transport = slowToRefuse{w.broker.Transport}
		ep := w.open(bus.Config{NoDeclare: true}).Endpoint("work", bus.EndpointConfig{})
		bus.Handle(ep, ignore[Note])
		brief, cancel := context.WithTimeout(ctx, time.Hour)
		defer cancel()
		if err := ep.Run(brief); !errors.Is(err, bus.ErrNoRoute) {
			w.Fatal(err)
		}
	})
}
