// Package protobuf encodes message bodies as Protocol Buffers.
//
//	b, err := bus.Open(ctx, bus.Config{Serializer: protobuf.Serializer, ...})
//	bus.Handle(ep, func(ctx context.Context, m *bus.Message[*orderpb.Order]) error { ... })
//
// A message's type name on the wire is its bare Go name, as for any other type.
// One that does not fit the broker is compressed, or moves to the store whole.
package protobuf

import (
	"fmt"
	"reflect"

	"google.golang.org/protobuf/proto"

	"github.com/claimbus/claimbus/codec"
)

// Serializer encodes a proto.Message. One build always encodes equal messages
// to equal bytes, so that a retried handler repeats the IDs of what it sends.
var Serializer codec.Serializer = serializer{}

type serializer struct{}

func (serializer) ContentType() string { return "application/x-protobuf" }

func (serializer) MarshalSize(v any) int {
	m, _ := v.(proto.Message)
	return proto.Size(m)
}

func (serializer) Marshal(v any) ([]byte, error) {
	m, ok := v.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("the protobuf serializer takes a pointer to a generated message, not %T", v)
	}
	if !m.ProtoReflect().IsValid() { // it would arrive as an empty message
		return nil, fmt.Errorf("the message is a nil %T", v)
	}
	return proto.MarshalOptions{Deterministic: true}.Marshal(m)
}

// Unmarshal takes a message, or a pointer to a message pointer, which it sets.
func (serializer) Unmarshal(data []byte, v any) error {
	target := reflect.ValueOf(v)
	if target.Kind() == reflect.Pointer && !target.IsNil() {
		if m, ok := v.(proto.Message); ok {
			return proto.Unmarshal(data, m)
		}
		if slot := target.Elem(); slot.Kind() == reflect.Pointer && slot.Type().Implements(reflect.TypeFor[proto.Message]()) {
			slot.Set(reflect.New(slot.Type().Elem()))
			return proto.Unmarshal(data, slot.Interface().(proto.Message))
		}
	}
	return fmt.Errorf("a protobuf message decodes into a generated message, not %T", v)
}
