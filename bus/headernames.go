package bus

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
)

// headerNames is the resolver behind [Config.TypeHeader] and [Config.IDHeader].
type headerNames struct{ kind, id string }

func (h headerNames) Identify(e *transport.Envelope) bool {
	kind, id := headerValue(e.Headers, h.kind), headerValue(e.Headers, h.id)
	if kind != "" && len(kind) <= MaxNameBytes {
		e.Type = kind
	}
	if len(id) > MaxNameBytes { // a retry could not carry it
		e.ID = databus.MessageUUID(id).String()
	} else if id != "" {
		e.ID = id
	}
	return kind != "" || id != ""
}

func (headerNames) Resolve(_ context.Context, e *transport.Envelope, _ int64) ([]byte, error) {
	return e.Body, nil
}

// headerValue prefers the name as it is written to one in other letter case.
func headerValue(headers map[string]string, name string) string {
	if value, ok := headers[name]; ok || name == "" {
		return value
	}
	for _, other := range slices.Sorted(maps.Keys(headers)) {
		if strings.EqualFold(other, name) {
			return headers[other]
		}
	}
	return ""
}
