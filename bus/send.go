package bus

import (
	"context"
	"fmt"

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
	m.Type = wire.BatchType
	m.batch = true
	return b.sendAndWait(ctx, m)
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
		m.madeUpID = m.ID
	} else if m.ID == "" { // before middleware, whose headers differ between attempts
		m.variant = fmt.Sprintf("%q %q", m.Headers, m.group)
		if m.correlationID != "" {
			m.variant += " " + m.correlationID
		}
	}
	if cause := causeOf(ctx); cause != nil && m.group != "" {
		m.ahead = cause.sends.lastUnseen(m)
	}
	// After the variant, so that a release which passes none on derives the same ID.
	if handling := handlingOf(ctx); handling != nil && m.correlationID == "" {
		if inherited := handling.headers[transport.CorrelationHeader]; len(inherited) <= MaxNameBytes {
			m.correlationID = inherited
		}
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
	err := b.send(ctx, m)
	return m.finalID(), sendError(m.To, err)
}

func (b *Bus) send(ctx context.Context, m *Outgoing) error {
	if b.sendChain != nil {
		return b.sendChain(ctx, m)
	}
	return b.dispatchAndWait(ctx, m)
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
