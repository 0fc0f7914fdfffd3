package bus_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus"
)

// backlog sends large messages before any endpoint runs.
func (w *world) backlog(store *farStore, b *bus.Bus, count int, options ...bus.SendOption) {
	for n := range count {
		w.send(b, large(n), options...)
	}
	store.resetCounts()
}

func TestClaimsAreFetchedAheadOfTheHandlers(t *testing.T) {
	const count, work = 400, 5 * time.Millisecond
	for name, c := range map[string]struct {
		config  bus.EndpointConfig
		options []bus.SendOption
		most    time.Duration
	}{
		"eight handlers": {most: count * (work + roundTrip) / 8 / 3},
		"one group":      {bus.EndpointConfig{Ordered: true}, []bus.SendOption{bus.WithGroup("one")}, count * (work + roundTrip) / 3},
	} {
		t.Run(name, func(t *testing.T) {
			simply(t, func(w *world) {
				store := w.far()
				b := w.open(bus.Config{})
				if c.config.Ordered { // the faulty broker hides its ordered side
					var err error
					b, err = bus.Open(ctx, bus.Config{Transport: w.broker.Transport, Store: w.store})
					w.must(err)
					defer b.Close()
				}
				w.backlog(store, b, count, c.options...)
				began := time.Now()
				handled := serve(w, b, c.config, func(ctx context.Context, m *bus.Message[Scan]) error {
					time.Sleep(work)
					return checkThumb(w)(ctx, m)
				})
				w.after(time.Minute)
				equal(w, "handled", len(handled.all()), count)
				equal(w, "reads", store.calls.Load(), count)
				atMost(w, "time", handled.all()[count-1].at.Sub(began), c.most)
				for n, call := range handled.all() {
					if c.config.Ordered {
						equal(w, "place", call.Body.N, n)
					}
				}
			})
		})
	}
}

func TestFetchingAheadKeepsToItsShareOfMemoryAndGivesItBack(t *testing.T) {
	simply(t, func(w *world) {
		const budget, workers, count = 2 << 20, 8, 100
		store := w.far()
		b := w.open(bus.Config{MaxBytesInFlight: budget})
		w.backlog(store, b, count)
		next := make(chan struct{})
		handled := serve(w, b, bus.EndpointConfig{Concurrency: workers}, func(ctx context.Context, _ *bus.Message[Scan]) error {
			select {
			case <-next:
			case <-ctx.Done():
			}
			return nil
		})
		for done := range int64(count) {
			w.after(time.Second)
			ahead := store.calls.Load() - done - workers
			if done < count-2*workers && (ahead < 1 || ahead > budget/4/100_000) {
				w.Fatalf("%d are fetched ahead after %d", ahead, done)
			}
			next <- struct{}{}
		}
		equal(w, "handled", len(handled.all()), count)
	})
}

func TestAMessageOfTheWholeBudgetRunsAmongThoseFetchedAhead(t *testing.T) {
	simply(t, func(w *world) {
		const budget = 1 << 20
		w.far()
		b := w.open(bus.Config{MaxBytesInFlight: budget})
		for n := range 40 {
			w.send(b, Scan{Thumb: noise(byte(n), []int{70_000, 70_000, 200_000, 2 * budget}[n%4])})
		}
		handled := serve[Scan](w, b, bus.EndpointConfig{Concurrency: 3}, nil)
		w.after(time.Minute)
		equal(w, "handled", len(handled.all()), 40)
	})
}

func TestWhatWasFetchedAheadStillExpires(t *testing.T) {
	simply(t, func(w *world) {
		store := w.far()
		b := w.open(bus.Config{})
		w.backlog(store, b, 2, bus.WithTTL(time.Minute))
		handled := serve(w, b, bus.EndpointConfig{Concurrency: 1}, func(context.Context, *bus.Message[Scan]) error {
			time.Sleep(2 * time.Minute)
			return nil
		})
		w.after(time.Hour)
		equal(w, "reads", store.calls.Load(), 2)
		equal(w, "handled", len(handled.all()), 1)
		equal(w, "expired", handled.Stats().Expired, 1)
	})
}

func TestAFetchAheadThatFailsOrPanicsCostsNoAttempt(t *testing.T) {
	for _, fault := range []func() error{func() error { return blobstore.ErrNotFound }, func() error { panic("a bug") }} {
		simply(t, func(w *world) {
			store := w.far()
			b := w.open(bus.Config{})
			w.send(b, Scan{})
			w.backlog(store, b, 1)
			w.disk.fault.set(func(key string) error {
				if strings.HasPrefix(key, "blobs/") {
					return fault()
				}
				return nil
			})
			handled := serve(w, b, bus.EndpointConfig{Concurrency: 1}, func(context.Context, *bus.Message[Scan]) error {
				time.Sleep(time.Second)
				w.disk.fault.clear()
				return nil
			})
			w.after(5 * time.Second)
			equal(w, "reads", store.calls.Load(), 2)
			equal(w, "handled", len(handled.all()), 2)
		})
	}
}

func TestStoppingEndsFetchesAheadAndHandsTheirMessagesBack(t *testing.T) {
	simply(t, func(w *world) {
		store := w.far()
		b := w.open(bus.Config{})
		w.backlog(store, b, 16)
		store.takes(time.Hour)
		handled := serve[Scan](w, b, bus.EndpointConfig{}, nil)
		w.after(time.Second)
		equal(w, "reads under way", store.underWay.Load(), 16)
		handled.stop()
		w.after(time.Second)
		equal(w, "reads under way", store.underWay.Load(), 0)
		equal(w, "back in the queue", w.ready(), 16)
	})
}

// loseConnection makes the first messages of the queue come again, as a crash does.
func (w *world) loseConnection(count int) {
	lost, err := w.broker.OpenReceiver(ctx, "work", count)
	w.must(err)
	deliveries, err := lost.Receive(ctx, count)
	w.must(err)
	equal(w, "taken", len(deliveries), count)
	w.must(lost.Close())
}

// It may be the one whose fetch killed the process.
func TestARedeliveredMessageIsNotFetchedAhead(t *testing.T) {
	simply(t, func(w *world) {
		store := w.far()
		b := w.open(bus.Config{})
		w.backlog(store, b, 8)
		w.loseConnection(8)
		handled := serve[Scan](w, b, bus.EndpointConfig{Concurrency: 2}, nil)
		w.after(time.Minute)
		equal(w, "handled", len(handled.all()), 8)
		equal(w, "reads at once", store.mostAtOnce.Load(), 2)
	})
}

func TestNothingIsFetchedAheadWhileACrashIsCountedAgainstAnother(t *testing.T) {
	simply(t, func(w *world) {
		store := w.far()
		b := w.open(bus.Config{})
		w.send(b, Scan{N: -1})
		w.loseConnection(1)
		w.backlog(store, b, 10)
		store.takes(time.Second)
		var beside atomic.Int64
		handled := serve(w, b, bus.EndpointConfig{Concurrency: 1, MaxCrashes: 1}, func(_ context.Context, m *bus.Message[Scan]) error {
			for i := 0; m.Body.N == -1 && i < 100; i++ {
				beside.Add(store.underWay.Load())
				time.Sleep(100 * time.Millisecond)
			}
			return nil
		})
		w.after(time.Minute)
		equal(w, "the first", handled.all()[0].Body.N, -1)
		equal(w, "reads beside it", beside.Load(), 0)
		equal(w, "handled", len(handled.all()), 11)
		equal(w, "reads at once afterwards", store.mostAtOnce.Load(), 2)
	})
}
