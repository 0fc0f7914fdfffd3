package bus

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/claimbus/claimbus/bus/internal/consume"
	"github.com/claimbus/claimbus/bus/internal/send"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
)

// handling is what requests and replies need of one run of a handler.
type handling struct {
	endpoint *Endpoint
	lease    *consume.Lease
	headers  map[string]string // with the bus's own
	expires  time.Time
	// reached says that no middleware kept the message from its handler.
	reached, answered, toldNoReply atomic.Bool
}

// handlingOf returns nil outside a handler.
func handlingOf(ctx context.Context) *handling {
	if c := causeOf(ctx); c != nil {
		return c.handling
	}
	return nil
}

func (h *handling) replyAddress(id string) ReplyAddress {
	to := ReplyAddress{Queue: h.headers[transport.ReplyToHeader], CorrelationID: h.headers[transport.CorrelationHeader]}
	if wire.IsRequest(h.headers) {
		to.Token = h.headers[wire.RequestHeader]
		to.RequestID = id
		to.Expires = h.expires
	}
	if to.CorrelationID == "" { // such software looks for its message's ID there
		to.CorrelationID = id
	}
	return to
}

// handle runs the middleware and the handler, and tells a caller whom they leave
// with no reply.
func (h *handling) handle(ctx context.Context, in *Incoming) error {
	err := h.endpoint.handle(ctx, in)
	if err != nil || h.answered.Load() || !wire.IsRequest(h.headers) {
		return err
	}
	reason := wire.Unanswered
	if !h.reached.Load() || h.lease.Redelivered || in.Attempt > 1 {
		reason = wire.Repeated
	}
	h.toldNoReply.Store(true)
	endpointHandlers{h.endpoint}.NoReply(ctx, h.headers, reason, "")
	return nil
}

// heldGroups names the ordered groups that stand still until the handler returns.
func (h *handling) heldGroups() []string {
	held := wire.Held(h.headers)
	if h.lease.Ordered() {
		held = append(held, wire.GroupName(h.endpoint.route.Destination, h.headers[transport.GroupHeader]))
	}
	return held
}

// awaitReply keeps a request to a route from waiting for the handler that makes
// it, until the function that it returns is called.
func (h *handling) awaitReply(to *send.Route) (resume func()) {
	resumeWorker := h.lease.AwaitReply(to.Destination == h.endpoint.route.Destination)

	// The endpoint that is to answer may be this one, or have stopped with it.
	waiting, stop := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Add(1)
	unwatch := context.AfterFunc(h.lease.Intake(), func() {
		defer serving.Done()
		own, asked := h.endpoint, h.endpoint.bus.lastEndpointOf(to.Destination)
		draining := asked == own && own.intake.Paused()
		if draining || asked != nil && own.awaitStop(waiting) && asked.awaitStop(waiting) && !asked.intake.Paused() {
			asked.answerHandlers(waiting)
		}
	})
	return func() {
		stop()
		if !unwatch() {
			serving.Wait()
		}
		resumeWorker()
	}
}

// endpointRun is one call of [Endpoint.Run].
type endpointRun struct {
	ctx context.Context // ends when it stops taking messages
}

// noteRun lets the handlers of the bus find the endpoint while they shut down.
func (ep *Endpoint) noteRun(ctx context.Context) (noteEnd func()) {
	run := &endpointRun{ctx: ctx}
	ep.lastRun.Store(run)
	ep.bus.lastEndpoints.Store(ep.route.Destination, ep)
	return func() {
		// For as long as a handler that stopped with it can still ask.
		time.AfterFunc(ep.bus.config.ShutdownTimeout, func() {
			if ep.lastRun.Load() == run {
				ep.bus.lastEndpoints.CompareAndDelete(ep.route.Destination, ep)
			}
		})
	}
}

// lastEndpointOf returns the endpoint that runs on a queue, or has just stopped.
func (b *Bus) lastEndpointOf(queue databus.Destination) *Endpoint {
	last, _ := b.lastEndpoints.Load(queue)
	ep, _ := last.(*Endpoint)
	return ep
}

// awaitStop reports whether the endpoint stops taking messages before ctx ends.
func (ep *Endpoint) awaitStop(ctx context.Context) bool {
	select {
	case <-ep.lastRun.Load().ctx.Done():
		return true
	case <-ctx.Done():
		return false
	}
}

// answerHandlers handles the requests of handlers, and no other message, until ctx ends.
func (ep *Endpoint) answerHandlers(ctx context.Context) {
	config := ep.consuming()
	config.OnlyNested = true
	config.Concurrency = 1 // each waiting handler brings one worker
	config.Switch = new(consume.Switch)
	config.Declare = func(context.Context) error { return nil }
	config.Report = func(error) {}
	_ = consume.Run(ctx, config) // another instance may answer instead
}
