// Package stagingtest is what the tests of the outbox, the spool and the inbox share.
package stagingtest

import (
	"context"
	"crypto/rand"
	"log/slog"
	"sync"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	_ "github.com/claimbus/claimbus/blobstore/filestore" // a folder as the store
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/transport"
)

// Order is a message.
type Order struct {
	N    int
	Scan []byte
}

// Large returns an order that needs a blob on a bus from [Open].
func Large(n int) Order {
	scan := make([]byte, 100<<10)
	_, _ = rand.Read(scan)
	return Order{N: n, Scan: scan}
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Sent returns the error of a send.
func Sent(_ string, err error) error { return err }

// Eventually waits for a condition, for long enough on an overloaded machine.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

// Background runs f until the test ends, or stop is called.
func Background(t testing.TB, f func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := f(ctx); err != nil {
			t.Error(err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// Open opens a bus that takes 64 KiB. It fills in a broker and a store.
func Open(t testing.TB, config bus.Config) *bus.Bus {
	t.Helper()
	if config.Transport == nil && config.TransportURL == "" {
		config.Transport = NewBroker()
	}
	if config.Store == nil && config.StoreURL == "" {
		config.Store = NewStore(t)
	}
	config.MaxMessageSize = bus.LimitAzureQueue
	if config.Logger == nil {
		config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
	}
	b, err := bus.Open(t.Context(), config)
	Must(t, err)
	t.Cleanup(func() { Must(t, b.Close()) })
	return b
}

// NewStore returns a store in a folder.
func NewStore(t testing.TB) *blobstore.Store {
	store, err := blobstore.Open(t.Context(), t.TempDir())
	Must(t, err)
	t.Cleanup(func() { Must(t, store.Close()) })
	return store
}

// Broker is a broker in memory that can refuse messages.
type Broker struct {
	*memqueue.Transport
	mu      sync.Mutex
	refuse  func(transport.Address, *transport.Outgoing) error
	refused int
}

// NewBroker returns a broker that takes everything.
func NewBroker() *Broker { return &Broker{Transport: memqueue.New(memqueue.Config{})} }

// Refuse sets the function that picks each message's error. Nil takes them all.
func (b *Broker) Refuse(refuse func(transport.Address, *transport.Outgoing) error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refuse = refuse
}

// Down refuses everything as an outage would.
func Down(transport.Address, *transport.Outgoing) error { return transport.ErrUnavailable }

// Slow refuses nothing, and takes long enough that other sends gather meanwhile.
func Slow(transport.Address, *transport.Outgoing) error {
	time.Sleep(50 * time.Millisecond)
	return nil
}

// Refused counts the refusals so far.
func (b *Broker) Refused() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.refused
}

// Send implements [transport.Transport].
func (b *Broker) Send(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	b.mu.Lock()
	refuse := b.refuse
	b.mu.Unlock()
	for i := range msgs {
		if refuse != nil {
			errs[i] = refuse(to, &msgs[i])
		}
		if errs[i] == nil {
			b.Transport.Send(ctx, to, msgs[i:i+1], errs[i:i+1])
			continue
		}
		b.mu.Lock()
		b.refused++
		b.mu.Unlock()
	}
}

// Received is what an endpoint has handled.
type Received struct {
	mu       sync.Mutex
	messages map[string]bus.Message[Order]
	count    int
}

// Receive runs an endpoint until the test ends.
func Receive(t testing.TB, b *bus.Bus, queue string, topics ...string) *Received {
	r := &Received{messages: map[string]bus.Message[Order]{}}
	ep := b.Endpoint(queue, bus.EndpointConfig{Topics: topics})
	bus.Handle(ep, func(_ context.Context, m *bus.Message[Order]) error {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.messages[m.ID] = *m
		r.count++
		return nil
	})
	Must(t, ep.Declare(t.Context()))
	Background(t, ep.Run)
	return r
}

// Count returns the number of different IDs, and of messages with repeats.
func (r *Received) Count() (ids, messages int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.messages), r.count
}

// Await waits for n different IDs.
func (r *Received) Await(t testing.TB, n int) {
	t.Helper()
	Eventually(t, "the messages arrive", func() bool {
		ids, _ := r.Count()
		return ids >= n
	})
}

// Get waits for the message with an ID.
func (r *Received) Get(t testing.TB, id string) (m bus.Message[Order]) {
	t.Helper()
	Eventually(t, "message "+id+" arrives", func() (ok bool) {
		r.mu.Lock()
		defer r.mu.Unlock()
		m, ok = r.messages[id]
		return ok
	})
	return m
}
