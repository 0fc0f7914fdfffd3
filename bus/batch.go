package bus

import (
	"context"
	"errors"
	"fmt"

	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
)

// batchBody returns what to fit for a batch, and makes the target take JSON. The
// target's Reserve then counts the items that were encoded here too.
func (b *Bus) batchBody(ctx context.Context, m *Outgoing, target *databus.Target) ([]any, error) {
	items, _ := m.Body.([]any)
	if len(items) == 0 {
		return nil, errors.New("the batch is empty")
	}
	encoder := itemEncoder{serializer: b.config.Serializer, reserve: target.Reserve, limit: b.receiving.MaxMemory}
	if m.serializer != nil {
		encoder.serializer = m.serializer
	}
	target.Serializer = codec.JSON
	target.Reserve = func(ctx context.Context, total int64) error { return encoder.reserve(ctx, encoder.held+total) }

	entries := make([]wire.BatchEntry, len(items))
	body := append(make([]any, 0, 1+len(items)), entries)
	for i, item := range items {
		if isNil(item) {
			return nil, fmt.Errorf("item %d of the batch is nil", i+1)
		}
		entries[i].Type = TypeName(item)
		if encoder.serializer != codec.JSON {
			encoded, err := encoder.encode(ctx, item)
			if err != nil {
				return nil, fmt.Errorf("encoding item %d of the batch: %w", i+1, err)
			}
			item = encoded
			entries[i].ContentType = encoder.serializer.ContentType()
		}
		body = append(body, item)
	}
	return body, nil
}

// itemEncoder encodes a batch's items that are not JSON, within the memory budget.
type itemEncoder struct {
	serializer codec.Serializer
	reserve    databus.Reserve
	limit      int64
	held       int64 // by the items so far
}

func (e *itemEncoder) encode(ctx context.Context, item any) (encoded []byte, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a marshaler panicked: %v", cause)
		}
	}()
	sizer, knowsSize := e.serializer.(codec.Sizer)
	if knowsSize {
		if err := e.take(ctx, sizer.MarshalSize(item)); err != nil {
			return nil, err
		}
	}
	encoded, err = e.serializer.Marshal(item)
	if err != nil || knowsSize {
		return encoded, err
	}
	return encoded, e.take(ctx, len(encoded))
}

func (e *itemEncoder) take(ctx context.Context, size int) error {
	e.held += int64(size)
	if e.held > e.limit {
		return fmt.Errorf("%w: the batch takes more memory than MaxMemory, which is %d", ErrTooLarge, e.limit)
	}
	return e.reserve(ctx, e.held)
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
