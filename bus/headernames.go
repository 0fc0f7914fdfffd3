package bus

import (
	"context"

	"github.com/claimbus/claimbus/bus/internal/foreign"
	"github.com/claimbus/claimbus/bus/transport"
)

// headerNames is the resolver behind [Config.TypeHeader] and [Config.IDHeader].
type headerNames struct{ kind, id string }

func (h headerNames) Identify(e *transport.Envelope) bool {
	kind, id := foreign.Header(e.Headers, h.kind), foreign.Header(e.Headers, h.id)
	if kind != "" && len(kind) <= MaxNameBytes {
		e.Type = kind
	}
	if id != "" {
		e.ID = foreign.ShortID(id)
	}
	return kind != "" || id != ""
}

func (headerNames) Resolve(_ context.Context, e *transport.Envelope, _ int64) ([]byte, error) {
	return e.Body, nil
}
