package delivery

import (
	"context"
	"maps"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
)

// identify gives another library's message the ID and type that it has there.
func (d *delivery) identify() {
	e := &d.lease.Envelope
	named, known := identify(d.Resolvers, *e)
	d.identified = known
	if known && !isFitted(e.Headers) { // a fitted message's ID names its blobs
		d.state.Anonymous = d.state.Anonymous && named.ID == e.ID
		*e = named
	}
}

// identify asks the resolvers in turn.
func identify(resolvers []transport.Resolver, e transport.Envelope) (transport.Envelope, bool) {
	for _, resolver := range resolvers {
		named := e
		switch resolver := resolver.(type) {
		case transport.Identifier:
			if resolver.Identify(&named) {
				return named, true
			}
		case transport.Unwrapper:
			if identifyByUnwrapping(resolver, &named) {
				return named, true
			}
		}
	}
	return e, false
}

// isFitted reports whether claimbus made a message's body.
func isFitted(headers map[string]string) bool {
	_, fitted := headers[databus.FormatHeader]
	return fitted
}

// mayBeForeign reports whether other software may have written the body, also
// if a retry has since moved it to the store.
func (d *delivery) mayBeForeign() bool {
	moved := d.state.Sent.IsZero() && d.summary.OnlyStored
	return d.identified || moved || !isFitted(d.envelope.Headers) || d.packing() != ""
}

// mayBeForeignClaim reports whether the resolvers are to see the message.
func (d *delivery) mayBeForeignClaim() bool { return len(d.Resolvers) > 0 && d.mayBeForeign() }

func (d *delivery) packing() string { return d.envelope.Headers[transport.EncodingHeader] }

// unpacked returns the envelope with the body that other software had before it
// compressed that. It leaves claimbus's own messages alone.
func (d *delivery) unpacked(ctx context.Context, reserve databus.Reserve) (*databus.Envelope, error) {
	if !d.mayBeForeign() {
		return &d.envelope, nil
	}
	e, err := d.asItCame(ctx, reserve)
	if err != nil || d.packing() == "" {
		return e, err
	}
	e.Body, err = unpack(ctx, d.packing(), e.Body, d.MaxMemory, reserve)
	if err != nil {
		return nil, err
	}
	// The ID and type may be in the body, which could not be read before.
	named, _ := identify(d.Resolvers, *e)
	return &named, nil
}

// asItCame returns a copy of the envelope, with the body that an earlier retry
// may have moved to the store to make room for its headers.
func (d *delivery) asItCame(ctx context.Context, reserve databus.Reserve) (*databus.Envelope, error) {
	e := d.envelope
	if !isFitted(e.Headers) {
		return &e, nil
	}
	m, err := d.DataBus.FetchWithin(ctx, &e, reserve)
	if err != nil {
		return nil, err
	}
	e.Body, err = m.Bytes(ctx)
	if err != nil {
		return nil, err
	}
	e.Headers = maps.Clone(e.Headers)
	delete(e.Headers, databus.FormatHeader)
	return &e, nil
}
