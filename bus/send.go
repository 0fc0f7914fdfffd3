package bus

import (
	"context"
	"fmt"
	"sync"

	"github.com/claimbus/claimbus/bus/internal/send"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
)

// Send sends a command to one queue, which it declares if that is missing. A
// nil error means that the broker has durably accepted the message, and that
// its blobs are durably stored. While the broker is down, Send waits until ctx
// ends. The ID is returned with an error too.
//
// With a handler's context, the ID is derived from the message being handled
// and from body, so that a retried handler repeats it.
func (b *Bus) Send(ctx context.Context, queue string, body any, options ...SendOption) (id string, err error) {
	return b.sendAndWait(ctx, b.newOutgoing(ctx, transport.Address{Name: queue}, body, options))
}

// Publish sends an event to every endpoint that subscribes to the topic. With
// no subscriber, it succeeds. Otherwise it is like [Bus.Send].
func (b *Bus) Publish(ctx context.Context, topic string, body any, options ...SendOption) (id string, err error) {
	return b.sendAndWait(ctx, b.newOutgoing(ctx, transport.Address{Name: topic, Topic: true}, body, options))
}

// SendBatch sends commands as one unit of work. They are handled in order, with
// the IDs <id>/1, <id>/2 and so on, inside one pass of the middleware. If one
// fails, the batch is retried as a whole. Otherwise it is like [Bus.Send].
func (b *Bus) SendBatch(ctx context.Context, queue string, bodies []any, options ...SendOption) (id string, err error) {
	m := b.newOutgoing(ctx, transport.Address{Name: queue}, bodies, options)
	m.Type, m.batch = wire.BatchType, true
	return b.sendAndWait(ctx, m)
}

// SendAsync is [Bus.Send] without the wait for the broker, so that one
// goroutine can pipeline. It returns once body is encoded and its blobs are
// stored, and blocks while [Config.MaxBytesInFlight] is used up. ctx must last
// until the send is done. Pipelined messages may reach the queue in any order.
func (b *Bus) SendAsync(ctx context.Context, queue string, body any, options ...SendOption) *Pending {
	m := b.newOutgoing(ctx, transport.Address{Name: queue}, body, options)
	p := &Pending{to: m.To}
	if b.sendChain == nil {
		p.ticket, p.err = b.dispatch(ctx, m)
		p.id = m.finalID()
		return p
	}
	if !b.sends.enter() { // so that Close waits for the middleware too
		p.id, p.err = m.finalID(), ErrClosed
		return p
	}
	p.done = make(chan struct{})
	detached := make(chan struct{})
	m.detach = sync.OnceFunc(func() {
		p.id = m.finalID()
		close(detached)
	})
	go func() {
		defer b.sends.leave()
		defer close(p.done)
		p.err = b.sendChain(ctx, m)
		m.detach()
	}()
	<-detached
	return p
}

// Pending is a send under way.
type Pending struct {
	id     string
	to     transport.Address
	ticket *send.Ticket
	done   chan struct{} // with middleware, closed once err is set
	err    error
}

// ID returns the message's ID.
func (p *Pending) ID() string { return p.id }

// Wait returns what [Bus.Send] would have. If ctx ends first, the error matches
// [ErrOutcomeUnknown], the send goes on, and Wait can be called again.
func (p *Pending) Wait(ctx context.Context) (id string, err error) {
	if p.ticket != nil {
		return p.id, sendError(p.to, p.ticket.Wait(ctx))
	}
	if p.done != nil {
		select {
		case <-p.done:
		case <-ctx.Done():
		}
		select {
		case <-p.done:
		default:
			return p.id, sendError(p.to, fmt.Errorf("%w: still sending: %w", ErrOutcomeUnknown, ctx.Err()))
		}
	}
	return p.id, sendError(p.to, p.err)
}

func (b *Bus) newOutgoing(ctx context.Context, to transport.Address, body any, options []SendOption) *Outgoing {
	m := &Outgoing{To: to, Body: body, Type: TypeName(body)}
	if b.sendChain != nil { // middleware may add to them
		m.Headers = map[string]string{}
	}
	for _, option := range options {
		option(m)
	}
	if m.ID == "" && causeOf(ctx) == nil {
		m.ID = databus.NewID()
	} else if m.ID == "" { // before middleware, whose headers differ between attempts
		m.variant = fmt.Sprintf("%q %q", m.Headers, m.group)
	}
	return m
}

// finalID names a message that failed before its ID could be derived.
func (m *Outgoing) finalID() string {
	if m.ID == "" {
		m.ID = databus.NewID()
	}
	return m.ID
}

func (b *Bus) sendAndWait(ctx context.Context, m *Outgoing) (string, error) {
	run := b.sendChain
	if run == nil {
		run = b.dispatchAndWait
	}
	err := run(ctx, m)
	return m.finalID(), sendError(m.To, err)
}

func sendError(to transport.Address, err error) error {
	switch {
	case err == nil:
		return nil
	case to.Topic:
		return fmt.Errorf("publish to %.300q: %w", to.Name, err)
	}
	return fmt.Errorf("send to %.300q: %w", to.Name, err)
}
