package bus

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/claimbus/claimbus/bus/internal/send"
	"github.com/claimbus/claimbus/bus/transport"
)

// SendAsync is [Bus.Send] without the wait for the store and the broker, so that
// one goroutine can pipeline. It returns once it has done with body, which may then
// be changed. It waits for the upload of a stream, of a large value, and of any
// blob while many are being stored, and it blocks while [Config.MaxBytesInFlight]
// is used up. ctx covers only that much: from then on, the send goes on until it is
// done or the bus closes. Pipelined messages with no group may reach the queue in
// any order.
//
// There is no need to call Wait. With a handler's context, the handler's message
// is acknowledged only after the send, and is retried if that fails; a failed upload
// also fails the handler's later sends to that group. Elsewhere, a failure that
// nobody waits for is logged, and returned by [Bus.Close].
func (b *Bus) SendAsync(ctx context.Context, queue string, body any, options ...SendOption) *Pending {
	return b.sendAsync(ctx, b.newOutgoing(ctx, transport.Address{Name: queue}, body, options))
}

// PublishAsync is to [Bus.Publish] what [Bus.SendAsync] is to Send.
func (b *Bus) PublishAsync(ctx context.Context, topic string, body any, options ...SendOption) *Pending {
	return b.sendAsync(ctx, b.newOutgoing(ctx, transport.Address{Name: topic, Topic: true}, body, options))
}

func (b *Bus) sendAsync(ctx context.Context, m *Outgoing) *Pending {
	p := &Pending{bus: b, to: m.To, done: make(chan struct{})}
	if cause := causeOf(ctx); cause != nil && cause.sends.add() {
		p.handler = cause.sends
		p.inGroup = cause.sends.join(m)
		m.inGroup = p.inGroup
	}
	// Close must see a failure, also one in middleware or before the send is queued.
	if !b.sends.enter() {
		p.id = m.finalID()
		p.finish(ErrClosed)
		return p
	}
	if b.sendChain != nil {
		b.startChain(ctx, m, p)
		return p
	}
	defer b.sends.leave()
	m.pending = p
	d, err := b.prepare(ctx, m)
	p.id = m.finalID()
	switch {
	case err != nil:
		p.finish(err)
	case d.detach():
		go func() { _, _ = d.depart(context.WithoutCancel(ctx)) }()
	default:
		_, _ = d.depart(ctx)
	}
	return p
}

// startChain runs the middleware in a goroutine, and returns once the send is
// accepted. Until then, and no longer, the end of ctx ends the send.
func (b *Bus) startChain(ctx context.Context, m *Outgoing, p *Pending) {
	lasting, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	passOnEnd := func() { cancel(ctx.Err()) }
	unlink := context.AfterFunc(ctx, passOnEnd)
	if ctx.Err() != nil {
		passOnEnd()
	}
	accepted := make(chan struct{})
	m.accepted = sync.OnceFunc(func() {
		unlink()
		p.id = m.finalID()
		close(accepted)
	})
	go func() {
		defer b.sends.leave()
		defer cancel(nil)
		err := b.sendChain(lasting, m)
		if ended := context.Cause(lasting); err != nil && ended != nil && !errors.Is(err, ended) {
			err = fmt.Errorf("%w: %w", ended, err)
		}
		m.accepted()
		p.finish(err)
	}()
	<-accepted
}

// Pending is a send under way.
type Pending struct {
	id  string
	to  transport.Address
	err error

	ticket *send.Ticket // of Forward and Replay, whose callers always wait

	bus     *Bus
	handler *handlerSends // of the handler that sent it, if any
	inGroup *groupSend    // nil unless a handler sent it with a group
	done    chan struct{} // closed once err is set

	mu        sync.Mutex
	waiters   int
	unclaimed *unclaimedFailures // where its failure stands until someone waits
}

// ID returns the message's ID.
func (p *Pending) ID() string { return p.id }

// Wait returns what [Bus.Send] would have. If ctx ends first, the error matches
// [ErrOutcomeUnknown], the send goes on, and Wait can be called again.
func (p *Pending) Wait(ctx context.Context) (id string, err error) {
	if p.ticket != nil {
		return p.id, sendError(p.to, p.ticket.Wait(ctx))
	}
	if p.done == nil {
		return p.id, sendError(p.to, p.err)
	}
	p.mu.Lock()
	p.waiters++
	p.mu.Unlock()
	select {
	case <-p.done:
	case <-ctx.Done():
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiters--
	select {
	case <-p.done:
	default:
		return p.id, sendError(p.to, p.stillSending(ctx))
	}
	if p.inGroup != nil {
		p.inGroup.seen.Store(true)
	}
	if p.unclaimed != nil {
		p.unclaimed.remove(p)
		p.unclaimed = nil
	}
	return p.id, sendError(p.to, p.err)
}

// stillSending names what holds the send up, if that is known.
func (p *Pending) stillSending(ctx context.Context) error {
	err := fmt.Errorf("%w: still sending: %w", ErrOutcomeUnknown, ctx.Err())
	route, routeErr := p.bus.sender.Route(p.to)
	if routeErr != nil {
		return err
	}
	if trouble := route.Trouble(); trouble != nil {
		return fmt.Errorf("%w (%w)", err, trouble)
	}
	return err
}

// finish sets the result, and makes sure that a failure reaches someone.
func (p *Pending) finish(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = err
	p.inGroup.end(err)
	failed := err != nil && p.waiters == 0
	if p.handler != nil {
		p.unclaimed = p.handler.finish(p, failed)
	}
	if failed && p.unclaimed == nil {
		p.unclaimed = &p.bus.unclaimed
		p.unclaimed.add(p)
	}
	if failed {
		p.bus.config.Logger.Error("claimbus: an asynchronous send failed", "id", p.id, "error", sendError(p.to, err))
	}
	close(p.done)
}
