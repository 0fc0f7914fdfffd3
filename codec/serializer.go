// Package codec turns values into bytes: serializers, compressors, and the
// interface to encryption.
package codec

import (
	"fmt"

	"github.com/claimbus/claimbus/internal/jsonopt"
)

// Serializer encodes message bodies. It must be safe for concurrent use.
type Serializer interface {
	// ContentType travels with each message, and picks the receiver's serializer.
	ContentType() string
	// Marshal may return memory that v shares; the caller does not change it.
	Marshal(v any) ([]byte, error)
	// Unmarshal decodes into the pointer v, which may keep data.
	Unmarshal(data []byte, v any) error
}

// Sizer is a [Serializer] that knows beforehand how much memory Marshal will
// allocate, so that a bus can budget for it. Any other is budgeted once Marshal
// has returned.
type Sizer interface {
	MarshalSize(v any) int
}

var (
	// JSON is the default. It reads what encoding/json reads, also after a byte
	// order mark, and refuses to write a string that is not UTF-8. It is the only
	// serializer whose properties move to the store one by one.
	JSON Serializer = jsonSerializer{}
	// Raw sends a []byte or a string as it is.
	Raw Serializer = rawSerializer{}
)

type jsonSerializer struct{}

func (jsonSerializer) ContentType() string { return "application/json" }

func (jsonSerializer) Marshal(v any) ([]byte, error) { return jsonopt.Marshal(v) }

func (jsonSerializer) Unmarshal(data []byte, v any) error { return jsonopt.Unmarshal(data, v) }

type rawSerializer struct{}

func (rawSerializer) ContentType() string { return "application/octet-stream" }

func (rawSerializer) MarshalSize(v any) int {
	text, _ := v.(string) // a []byte is not copied
	return len(text)
}

func (rawSerializer) Marshal(v any) ([]byte, error) {
	switch v := v.(type) {
	case []byte:
		return v, nil
	case string:
		return []byte(v), nil
	}
	return nil, fmt.Errorf("the raw serializer takes a []byte or a string, not %T", v)
}

func (rawSerializer) Unmarshal(data []byte, v any) error {
	switch v := v.(type) {
	case *[]byte:
		*v = data
	case *string:
		*v = string(data)
	default:
		return fmt.Errorf("a raw message decodes into a []byte or a string, not %T", v)
	}
	return nil
}
