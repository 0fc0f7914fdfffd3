package bus

import (
	"context"
	"errors"
	"fmt"

	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
)

// batchBody returns what to fit for a batch, and makes the target take JSON.
func (b *Bus) batchBody(m *Outgoing, target *databus.Target) ([]any, error) {
	items, _ := m.Body.([]any)
	if len(items) == 0 {
		return nil, errors.New("the batch is empty")
	}
	serializer := b.config.Serializer
	if m.serializer != nil {
		serializer = m.serializer
	}
	target.Serializer = codec.JSON

	entries := make([]wire.BatchEntry, len(items))
	body := append(make([]any, 0, 1+len(items)), entries)
	for i, item := range items {
		if isNil(item) {
			return nil, fmt.Errorf("item %d of the batch is nil", i+1)
		}
		entries[i].Type = TypeName(item)
		if serializer != codec.JSON {
			encoded, err := serializer.Marshal(item)
			if err != nil {
				return nil, fmt.Errorf("encoding item %d of the batch: %w", i+1, err)
			}
			item = encoded
			entries[i].ContentType = serializer.ContentType()
		}
		body = append(body, item)
	}
	return body, nil
}

// decodeBatch decodes every item before any is handled.
func (ep *Endpoint) decodeBatch(ctx context.Context, in *Incoming, m *databus.Message) ([]item, error) {
	parts, err := wire.SplitBatch(ctx, ep.bus.databus, in.ID, m)
	if err != nil {
		return nil, err
	}
	items := make([]item, len(parts))
	for i, part := range parts {
		items[i], err = ep.handlers.decode(ctx, in.Topic, part)
		if err != nil {
			return nil, fmt.Errorf("item %d of the batch: %w", i+1, err)
		}
	}
	return items, nil
}
