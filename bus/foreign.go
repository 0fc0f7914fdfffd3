package bus

import (
	"cmp"
	"context"
	"maps"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
)

// identify reports whether a resolver knows e for another library's message,
// and gives it the ID and type that it has there.
func (b *Bus) identify(e *transport.Envelope) bool {
	for _, resolver := range b.config.Resolvers {
		identifier, ok := resolver.(transport.Identifier)
		if !ok {
			continue
		}
		if named := *e; identifier.Identify(&named) {
			if _, fitted := e.Headers[databus.FormatHeader]; !fitted { // whose ID names its blobs
				*e = named
			}
			return true
		}
	}
	return false
}

// resolved returns the envelope with another library's claims filled in.
func (d *delivery) resolved(ctx context.Context) (*databus.Envelope, error) {
	config := &d.ep.bus.config
	_, fitted := d.envelope.Headers[databus.FormatHeader]
	if fitted && !d.identified || len(config.Resolvers) == 0 {
		return &d.envelope, nil
	}
	e := d.envelope
	if fitted { // a retry moved its body to the store, to make room for headers
		m, err := d.ep.bus.databus.Fetch(ctx, &e)
		if err == nil {
			e.Body, err = m.Bytes(ctx)
		}
		if err != nil {
			return nil, err
		}
		e.Headers = maps.Clone(e.Headers)
		delete(e.Headers, databus.FormatHeader)
	}
	for _, resolver := range config.Resolvers {
		body, err := resolver.Resolve(ctx, (*transport.Envelope)(&e), cmp.Or(config.MaxMemory, databus.DefaultMaxMemory))
		if err != nil {
			return nil, err
		}
		e.Body = body
	}
	return &e, nil
}
