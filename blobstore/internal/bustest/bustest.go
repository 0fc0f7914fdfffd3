// Package bustest carries messages through a store with the real bus, dead-letter
// tools and janitor, so that a driver meets the calls that they make.
package bustest

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/deadletter"
	_ "github.com/claimbus/claimbus/bus/memqueue" // mem://
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus/janitor"
)

const messageLimit = 4096

var must = blobtest.Must

type scan struct {
	Number int
	Image  []byte
}

// rig is a sender and an endpoint.
type rig struct {
	*testing.T
	ctx      context.Context
	bus      *bus.Bus
	endpoint *bus.Endpoint
	failing  atomic.Bool

	mu      sync.Mutex
	awaited map[int][]byte
	sent    int
}

// Run sweeps the sizes around a message's limit and around each of edges. It then
// keeps messages through an outage, which setDown begins and ends, and a dead
// letter's blob through a sweep.
func Run(t *testing.T, store *blobstore.Store, setDown func(bool), edges ...int) {
	r := newRig(t, store)
	for size := messageLimit / 2; size < messageLimit+100; size += 97 {
		r.send(size)
	}
	for _, edge := range edges {
		r.send(edge - 1)
		r.send(edge)
		r.send(edge + 1)
	}
	stop := r.start()
	r.await("every size", r.allHandled)
	stop()

	for range 20 {
		r.send(20_000)
	}
	setDown(true)
	stop = r.start()
	defer stop()
	r.await("a message in hand", func() bool { return r.endpoint.Stats().InHand > 0 })
	time.Sleep(3 * time.Second) // longer than the Store's retries, and the handler's
	if r.endpoint.Stats().Handled > 0 {
		t.Error("the store was not down")
	}
	setDown(false)
	r.await("the messages that waited", r.allHandled)
	if dead := r.endpoint.Stats().DeadLettered; dead > 0 {
		t.Fatalf("the outage made %d dead letters", dead)
	}

	r.failing.Store(true)
	r.send(20_000)
	r.await("a dead letter", func() bool { return r.endpoint.Stats().DeadLettered == 1 })
	r.failing.Store(false)
	report, err := janitor.Sweep(r.ctx, store, janitor.Config{})
	must(t, err)
	if report.Deleted.Blobs.Bytes > 0 {
		t.Errorf("the janitor deleted %d bytes within their retention", report.Deleted.Blobs.Bytes)
	}
	_, err = deadletter.Of(r.bus).Replay(r.ctx, r.bus, deadletter.Filter{}, deadletter.Options{})
	must(t, err)
	r.await("the replay", r.allHandled)
}

func newRig(t *testing.T, store *blobstore.Store) *rig {
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	t.Cleanup(cancel)
	broker, err := transport.Open(ctx, "mem://")
	must(t, err)
	t.Cleanup(func() { must(t, broker.Close()) })
	r := &rig{T: t, ctx: ctx, awaited: map[int][]byte{}}
	r.bus, err = bus.Open(ctx, bus.Config{Transport: broker, Store: store, MaxMessageSize: messageLimit, Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { must(t, r.bus.Close()) })
	return r
}

func (r *rig) start() (stop func()) {
	endpoint := r.bus.Endpoint("scans", bus.EndpointConfig{Backoff: []time.Duration{time.Millisecond}})
	bus.Handle(endpoint, r.handle)
	r.endpoint = endpoint
	ctx, cancel := context.WithCancel(r.ctx)
	var running sync.WaitGroup
	running.Go(func() { _ = endpoint.Run(ctx) }) // a failure shows as messages that never come
	return func() {
		cancel()
		running.Wait()
	}
}

func (r *rig) send(size int) {
	message := scan{Image: blobtest.Content(size)}
	r.mu.Lock()
	r.sent++
	message.Number = r.sent
	r.awaited[message.Number] = message.Image
	r.mu.Unlock()
	_, err := r.bus.Send(r.ctx, "scans", message)
	must(r.T, err)
}

func (r *rig) handle(_ context.Context, m *bus.Message[scan]) error {
	if r.failing.Load() {
		return errors.New("it is to become a dead letter")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if want, awaited := r.awaited[m.Body.Number]; awaited && !bytes.Equal(m.Body.Image, want) {
		r.Errorf("a message of %d bytes was altered", len(want))
	}
	delete(r.awaited, m.Body.Number)
	return nil
}

func (r *rig) allHandled() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.awaited) == 0
}

func (r *rig) await(what string, done func() bool) {
	r.Helper()
	for !done() {
		if r.ctx.Err() != nil {
			r.Fatalf("waited in vain for %s; the endpoint has %+v", what, r.endpoint.Stats())
		}
		time.Sleep(20 * time.Millisecond)
	}
}
