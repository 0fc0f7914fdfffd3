package bus_test

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/codec"
)

// marshaler is a serializer that cannot tell sizes beforehand.
type marshaler struct {
	codec.Serializer
	marshal func() []byte
}

func (m *marshaler) Marshal(any) ([]byte, error) { return m.marshal(), nil }

func TestABatchSurvivesAMarshalerThatPanics(t *testing.T) {
	simply(t, func(w *world) {
		broken := &marshaler{codec.Raw, func() []byte { panic("no schema") }}
		_, err := w.open(bus.Config{}).SendBatch(ctx, "work", []any{Note{}}, bus.WithSerializer(broken))
		if err == nil || !strings.Contains(err.Error(), "item 1 of the batch: a marshaler panicked: no schema") {
			w.Errorf("got %v", err)
		}
	})
}

func TestABatchIsNotEncodedPastMaxMemory(t *testing.T) {
	simply(t, func(w *world) {
		encoded := 0
		large := &marshaler{codec.Raw, func() []byte {
			encoded++
			return make([]byte, 1<<20)
		}}
		b := w.open(bus.Config{MaxMemory: 4 << 20})
		_, err := b.SendBatch(ctx, "work", slices.Repeat([]any{Note{}}, 50), bus.WithSerializer(large))
		if !errors.Is(err, bus.ErrTooLarge) || encoded != 5 {
			w.Errorf("got %v after %d items", err, encoded)
		}
	})
}
