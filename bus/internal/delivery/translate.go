package delivery

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/claimbus/claimbus/bus/internal/foreign"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
)

// translate turns this attempt's copy of another library's message into the
// plain one that its handler takes, and returns when it was sent. Retries and
// letters keep the message as it came.
func (d *delivery) translate(ctx context.Context, e *transport.Envelope) (sent time.Time, err error) {
	// Plain resolvers go first, since a claim may stand for a whole envelope.
	for _, resolver := range d.Resolvers {
		if isUnwrapper(resolver) {
			continue
		}
		e.Body, err = resolver.Resolve(ctx, e, d.MaxMemory)
		if err != nil {
			return sent, err
		}
	}
	if !d.state.Sent.IsZero() { // claimbus sent it, whatever headers it copied
		return d.state.Sent, nil
	}
	m, err := d.unwrap(e)
	if err != nil {
		return sent, err
	}
	if m == nil {
		_, t, err := d.Handlers.Choose(d.state.Topic, []string{e.Type})
		if err != nil {
			return sent, err
		}
		return sent, foreign.CheckBare(e, t)
	}
	return m.Sent, d.replace(ctx, e, m)
}

// unwrap returns nil if no resolver knows the message.
func (d *delivery) unwrap(e *transport.Envelope) (*transport.Unwrapped, error) {
	for _, resolver := range d.Resolvers {
		unwrapper, ok := resolver.(transport.Unwrapper)
		if !ok {
			continue
		}
		if m, err := unwrapper.Unwrap(e); m != nil || err != nil {
			return m, err
		}
	}
	return nil, nil
}

// replace makes e the message that was inside it.
func (d *delivery) replace(ctx context.Context, e *transport.Envelope, m *transport.Unwrapped) error {
	kinds := m.Types
	if len(kinds) == 0 {
		kinds = []string{e.Type}
	}
	kind, t, err := d.Handlers.Choose(d.state.Topic, kinds)
	if err != nil {
		return err
	}
	body, contentType, err := m.Body(ctx, t, d.MaxMemory)
	if err != nil {
		return err
	}
	headers := map[string]string{}
	maps.Copy(headers, e.Headers)
	maps.Copy(headers, wire.UserHeaders(m.Headers))
	if m.CorrelationID != "" {
		headers[transport.CorrelationHeader] = m.CorrelationID
	}
	if m.ReplyTo != "" {
		headers[transport.ReplyToHeader] = m.ReplyTo
	}
	*e = transport.Envelope{ID: cmp.Or(m.ID, e.ID), Type: kind, ContentType: contentType, Headers: headers, Body: body}
	return nil
}

// mayBeWrapped reports whether an unwrapper is to see the message.
func (d *delivery) mayBeWrapped() bool {
	return d.mayBeForeign() && slices.ContainsFunc(d.Resolvers, isUnwrapper)
}

func isUnwrapper(resolver transport.Resolver) bool {
	_, ok := resolver.(transport.Unwrapper)
	return ok
}

// identifyByUnwrapping is [transport.Identifier.Identify] for an unwrapper.
func identifyByUnwrapping(unwrapper transport.Unwrapper, e *transport.Envelope) bool {
	m, err := unwrapper.Unwrap(e)
	if m == nil || err != nil { // the attempt reports the error
		return false
	}
	e.ID = cmp.Or(foreign.ShortID(m.ID), e.ID)
	if len(m.Types) > 0 && len(m.Types[0]) <= foreign.MaxName {
		e.Type = m.Types[0]
	}
	return true
}
