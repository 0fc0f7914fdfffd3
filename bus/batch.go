package bus

import (
	"context"
	"errors"
	"fmt"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
)

// A batch's body is a JSON array: first a list of batchEntry, then each item.
type batchEntry struct {
	Type string `json:"type"`
	// ContentType is set if the item is not JSON, and stands as bytes.
	ContentType string `json:"contentType,omitempty"`
}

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

	entries := make([]batchEntry, len(items))
	body := append(make([]any, 0, 1+len(items)), entries)
	for i, item := range items {
		if item == nil {
			return nil, fmt.Errorf("item %d of the batch is nil", i+1)
		}
		if entries[i].Type = TypeName(item); serializer != codec.JSON {
			encoded, err := serializer.Marshal(item)
			if err != nil {
				return nil, fmt.Errorf("encoding item %d of the batch: %w", i+1, err)
			}
			item, entries[i].ContentType = encoded, serializer.ContentType()
		}
		body = append(body, item)
	}
	return body, nil
}

// decodeBatch decodes every item before any is handled.
func (ep *Endpoint) decodeBatch(ctx context.Context, id string, m *databus.Message) ([]item, error) {
	elements, err := m.Elements()
	if err != nil {
		return nil, err
	}
	var entries []batchEntry
	if len(elements) == 0 || elements[0].Decode(ctx, &entries) != nil || len(entries) != len(elements)-1 {
		return nil, fmt.Errorf("%w: the batch's list of types does not match its items", databus.ErrCorrupt)
	}
	items := make([]item, len(entries))
	for i, entry := range entries {
		h, err := ep.handlerFor(entry.Type)
		if err != nil {
			return nil, err
		}
		var body payload = elements[i+1]
		if entry.ContentType != "" {
			nested := nestedPayload{serializer: ep.bus.databus.Serializer(entry.ContentType)}
			if err := body.Decode(ctx, &nested.data); err != nil {
				return nil, err
			}
			body = nested
		}
		items[i] = item{id: fmt.Sprintf("%s/%d", id, i+1), kind: entry.Type}
		if items[i].run, err = h.decode(ctx, body); err != nil {
			return nil, fmt.Errorf("item %d of the batch: %w", i+1, err)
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
