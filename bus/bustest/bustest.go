// Package bustest tests handlers on a real bus, with its broker and store in
// memory and the fake clock of testing/synctest. Minutes of retries take no
// real time, and a test needs no server, sleep or polling.
package bustest

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/internal/ledger"
)

// patience is how much fake time messages get to settle.
const patience = 90 * 24 * time.Hour

// Harness is a bus under test. Call its methods from the test's own goroutine.
type Harness struct {
	// Bus is for the code under test. Endpoints come from [Harness.Endpoint].
	Bus *bus.Bus

	t         *testing.T
	broker    *broker
	endpoints []*bus.Endpoint
	started   int // how many of the endpoints run

	mu       sync.Mutex
	attempts []Attempt
}

// Attempt is one run of a handler.
type Attempt struct {
	ID     string // the message's
	Queue  string
	Group  string    // as in bus.WithGroup
	Number int       // as in bus.Message.Attempt
	Time   time.Time // when it began, on the fake clock
	Err    error     // what it returned, or its panic
}

// Result is what became of one message, at every endpoint that got it.
type Result struct {
	ID          string
	Attempts    []Attempt
	DeadLetters []ledger.Letter
}

// Handled reports whether a handler succeeded, and no endpoint gave up.
func (r Result) Handled() bool {
	return len(r.DeadLetters) == 0 && slices.ContainsFunc(r.Attempts, func(a Attempt) bool { return a.Err == nil })
}

// Run runs test in a synctest bubble, with a fresh bus that is closed after it.
// As in any bubble, the fake clock stands still while a goroutine waits on the
// network, and t.Run and t.Parallel are not allowed inside.
func Run(t *testing.T, test func(t *testing.T, h *Harness)) {
	t.Helper()
	RunWith(t, bus.Config{}, test)
}

// RunWith is [Run] with settings, such as a size limit, a serializer or
// middleware. It replaces the transport and the store, so config can be the one
// used in production. By default, the bus logs to the test's output.
func RunWith(t *testing.T, config bus.Config, test func(t *testing.T, h *Harness)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		h := &Harness{t: t, broker: newBroker(config.MaxMessageSize)}
		config.TransportURL = ""
		config.Transport = h.broker
		config.StoreURL = ""
		config.Store = memstore.New()
		config.NoDeclare = false
		config.Spool = nil
		config.Pack = nil // no handler can tell, and each send stays one record
		config.HandleMiddleware = slices.Concat([]bus.HandleMiddleware{h.record}, config.HandleMiddleware)
		if config.Logger == nil {
			config.Logger = slog.New(slog.NewTextHandler(t.Output(), nil))
		}
		var err error
		h.Bus, err = bus.Open(t.Context(), config)
		h.must(err)
		t.Cleanup(func() { h.must(h.Bus.Close()) })
		test(t, h)
	})
}

func (h *Harness) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal("bustest: ", err)
	}
}

func (h *Harness) record(next bus.HandleFunc) bus.HandleFunc {
	return func(ctx context.Context, m *bus.Incoming) (err error) {
		attempt := Attempt{ID: m.ID, Queue: m.Queue, Group: m.Group, Number: m.Attempt, Time: time.Now()}
		defer func() {
			attempt.Err = err
			value := recover()
			if value != nil {
				attempt.Err = fmt.Errorf("panic: %v", value)
				defer panic(value) // for the bus to handle
			}
			h.mu.Lock()
			defer h.mu.Unlock()
			h.attempts = append(h.attempts, attempt)
		}()
		return next(ctx, m)
	}
}

// Endpoint returns an endpoint that the harness runs. Add its handlers before
// the next call to Send, Publish, Request, Settle or Advance, which starts it.
func (h *Harness) Endpoint(queue string, config bus.EndpointConfig) *bus.Endpoint {
	ep := h.Bus.Endpoint(queue, config)
	h.endpoints = append(h.endpoints, ep)
	return ep
}

func (h *Harness) start() {
	h.t.Helper()
	for ; h.started < len(h.endpoints); h.started++ {
		ep, ended := h.endpoints[h.started], make(chan error, 1)
		go func() { ended <- ep.Run(context.Background()) }() // until the bus closes
		synctest.Wait()
		select {
		case err := <-ended:
			h.must(err)
		default:
		}
	}
}

// Send sends a command, and then waits as [Harness.Settle] does. The test fails
// if the send does, or if no endpoint has the queue.
func (h *Harness) Send(queue string, body any, options ...bus.SendOption) Result {
	h.t.Helper()
	h.needEndpoint(queue)
	return h.deliver(h.Bus.Send, queue, body, options)
}

func (h *Harness) needEndpoint(queue string) {
	h.t.Helper()
	if !slices.ContainsFunc(h.endpoints, func(ep *bus.Endpoint) bool { return ep.Stats().Queue == queue }) {
		h.t.Fatalf("bustest: no endpoint has the queue %q; make one with Harness.Endpoint", queue)
	}
}

// Request is [bus.Request], and then waits as [Harness.Settle] does. Its deadline
// is 90 days, so the handler gets all of its retries. The test fails if no endpoint
// has the queue.
func Request[Reply any](h *Harness, queue string, request any, options ...bus.SendOption) (Reply, error) {
	h.t.Helper()
	h.needEndpoint(queue)
	h.start()
	ctx, cancel := context.WithTimeout(h.t.Context(), patience)
	defer cancel()
	reply, err := bus.Request[Reply](ctx, h.Bus, queue, request, options...)
	h.Settle()
	return reply, err
}

// Publish publishes an event, and then waits as [Harness.Settle] does.
func (h *Harness) Publish(topic string, body any, options ...bus.SendOption) Result {
	h.t.Helper()
	return h.deliver(h.Bus.Publish, topic, body, options)
}

type sendFunc func(context.Context, string, any, ...bus.SendOption) (string, error)

func (h *Harness) deliver(send sendFunc, to string, body any, options []bus.SendOption) Result {
	h.t.Helper()
	h.start()
	earlier := len(h.Attempts())
	id, err := send(h.t.Context(), to, body, options...)
	h.must(err)
	h.Settle()
	return Result{
		ID:          id,
		Attempts:    slices.DeleteFunc(h.Attempts()[earlier:], func(a Attempt) bool { return a.ID != id }),
		DeadLetters: slices.DeleteFunc(h.DeadLetters(), func(l ledger.Letter) bool { return l.ID != id }),
	}
}

// Settle moves the clock on until no endpoint has a message left: delayed ones,
// retries, also those that hold up a group, and what handlers sent are all handled,
// or dead letters. A paused endpoint is not waited for. The test fails after
// 90 days on the fake clock.
func (h *Harness) Settle() {
	h.t.Helper()
	h.start()
	deadline := time.NewTimer(patience)
	defer deadline.Stop()
	for {
		synctest.Wait()
		busy := slices.IndexFunc(h.endpoints, func(ep *bus.Endpoint) bool {
			stats := ep.Stats()
			return stats.InHand > 0 || !stats.Paused && h.broker.holds(stats.Queue)
		})
		if busy < 0 {
			return
		}
		select {
		case <-h.broker.settled:
		case <-deadline.C:
			h.t.Fatalf("bustest: the queue %q still has messages after 90 days; use Advance for work that never ends", h.endpoints[busy].Stats().Queue)
		}
	}
}

// Advance moves the clock on by d, and handles what is due by then.
func (h *Harness) Advance(d time.Duration) {
	h.t.Helper()
	h.start()
	time.Sleep(d)
	synctest.Wait()
}

// Attempts returns every run of a handler so far, in the order that they ended.
func (h *Harness) Attempts() []Attempt {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.attempts)
}

// DeadLetters returns every dead letter so far, oldest first.
func (h *Harness) DeadLetters() (letters []ledger.Letter) {
	h.t.Helper()
	for listed, err := range ledger.Of(h.Bus.DataBus()).DeadLetters(h.t.Context()) {
		h.must(err)
		letter, err := ledger.Of(h.Bus.DataBus()).Letter(h.t.Context(), listed.Parsed)
		h.must(err)
		letters = append(letters, letter)
	}
	slices.SortStableFunc(letters, func(a, b ledger.Letter) int { return a.Time.Compare(b.Time) })
	return letters
}
