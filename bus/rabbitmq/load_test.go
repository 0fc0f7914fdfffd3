package rabbitmq_test

import (
	"context"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/internal/pause"
)

// sized picks the size of a long proof.
func sized(usual, full int) int {
	if os.Getenv("CLAIMBUS_TEST_FULL") == "1" {
		return full
	}
	return usual
}

type order struct {
	Number int64
	Data   []byte
}

// service is a bus on the fixture's broker, with a store in memory.
type service struct {
	*fixture
	bus   *bus.Bus
	store *blobstore.Store
}

func (f *fixture) service() *service { return f.serviceWith(bus.Config{Store: memstore.New()}) }

func (f *fixture) serviceWith(config bus.Config) *service {
	f.Helper()
	config.TransportURL, config.ShutdownTimeout, config.Logger = f.url, 5*time.Second, slog.New(slog.DiscardHandler)
	b, err := bus.Open(f.ctx, config)
	f.must(err)
	f.Cleanup(func() { _ = b.Close() })
	return &service{fixture: f, bus: b, store: config.Store}
}

// run runs an endpoint until stop is called, or the test ends.
func (s *service) run(queue string, config bus.EndpointConfig, handle func(context.Context, *bus.Message[order]) error) (stop func()) {
	s.Helper()
	ep := s.bus.Endpoint(queue, config)
	bus.Handle(ep, handle)
	ctx, cancel := context.WithCancel(s.ctx)
	var running sync.WaitGroup
	running.Go(func() {
		if err := ep.Run(ctx); err != nil {
			s.Errorf("run %s: %v", queue, err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	s.Cleanup(stop)
	return stop
}

func (s *service) expectNoDeadLetters() {
	s.Helper()
	for entry, err := range s.store.Walk(s.ctx, "dead") {
		s.Fatalf("dead letter %s (%v)", entry.Key, err)
	}
}

// load is 64 senders, and an endpoint for each of their queues.
type load struct {
	*service
	queues            []string
	accepted, handled atomic.Int64
	stopping          atomic.Bool
	senders           sync.WaitGroup

	mu  sync.Mutex
	ids map[int64]string // by number, from whichever of sender and handler came first
	// Numbers that were accepted, and that were handled.
	sent, seen map[int64]bool
}

func (s *service) startLoad(queues ...string) *load {
	l := &load{service: s, queues: queues, ids: map[int64]string{}, sent: map[int64]bool{}, seen: map[int64]bool{}}
	for _, queue := range queues {
		s.run(queue, bus.EndpointConfig{Concurrency: 8}, func(_ context.Context, m *bus.Message[order]) error {
			l.note(l.seen, m.Body.Number, m.ID)
			l.handled.Add(1)
			return nil
		})
	}
	var numbers atomic.Int64
	for range 64 {
		l.senders.Go(func() {
			// The pause leaves a small machine time for the broker and the endpoints.
			for !l.stopping.Load() && pause.For(s.ctx, 30*time.Millisecond) == nil {
				n := numbers.Add(1)
				id, err := s.bus.Send(s.ctx, queues[n%int64(len(queues))], order{Number: n})
				if err != nil {
					s.Errorf("a send did not wait for the broker: %v", err)
					return
				}
				l.note(l.sent, n, id)
				l.accepted.Add(1)
			}
		})
	}
	s.Cleanup(l.stopSenders)
	return l
}

func (l *load) note(set map[int64]bool, number int64, id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if earlier, ok := l.ids[number]; ok && earlier != id {
		l.Errorf("message %d has the IDs %s and %s", number, earlier, id)
	}
	set[number], l.ids[number] = true, id
}

func (l *load) stopSenders() {
	l.stopping.Store(true)
	l.senders.Wait()
}

// awaitProgress returns once count has grown by n.
func (l *load) awaitProgress(count *atomic.Int64, n int64) {
	l.Helper()
	goal := count.Load() + n
	l.eventually("messages flow", func() bool { return count.Load() >= goal })
}

// finish checks that every accepted message is handled.
func (l *load) finish() {
	l.Helper()
	l.stopSenders()
	l.eventually("every accepted message is handled", func() bool {
		l.expectNoDeadLetters()
		l.mu.Lock()
		defer l.mu.Unlock()
		for number := range l.sent {
			if !l.seen[number] {
				return false
			}
		}
		return true
	})
	l.Logf("%d messages accepted, %d handled", l.accepted.Load(), l.handled.Load())
}
