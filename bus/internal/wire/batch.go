package wire

import (
	"context"
	"fmt"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
)

// BatchEntry describes an item. A batch's body is a JSON array: first a list of
// these, then each item.
type BatchEntry struct {
	Type string `json:"type"`
	// ContentType is set if the item is not JSON, and stands as bytes.
	ContentType string `json:"contentType,omitempty"`
}

// Payload is a body that is ready to decode.
type Payload interface {
	Decode(ctx context.Context, v any) error
	Bytes(ctx context.Context) ([]byte, error)
}

// Item is a message, or one of a batch.
type Item struct {
	ID, Type string
	Body     Payload
}

// SplitBatch returns the items of the batch that has an ID.
func SplitBatch(ctx context.Context, d *databus.DataBus, id string, m *databus.Message) ([]Item, error) {
	elements, err := m.Elements()
	if err != nil {
		return nil, err
	}
	var entries []BatchEntry
	if len(elements) == 0 || elements[0].Decode(ctx, &entries) != nil || len(entries) != len(elements)-1 {
		return nil, fmt.Errorf("%w: the batch's list of types does not match its items", databus.ErrCorrupt)
	}
	items := make([]Item, len(entries))
	for i, entry := range entries {
		items[i] = Item{ID: fmt.Sprintf("%s/%d", id, i+1), Type: entry.Type, Body: elements[i+1]}
		if entry.ContentType != "" {
			nested := nestedPayload{serializer: d.Serializer(entry.ContentType)}
			if err := elements[i+1].Decode(ctx, &nested.data); err != nil {
				return nil, err
			}
			items[i].Body = nested
		}
	}
	return items, nil
}

// nestedPayload is a batch's item that is not JSON.
type nestedPayload struct {
	serializer codec.Serializer
	data       []byte
}

func (p nestedPayload) Decode(_ context.Context, v any) error {
	return p.serializer.Unmarshal(p.data, v)
}

func (p nestedPayload) Bytes(context.Context) ([]byte, error) { return p.data, nil }
