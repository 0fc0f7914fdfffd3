// Package codec turns values into bytes: serializers, compressors, and the
// interface to encryption.
package codec

import (
	"fmt"

	"github.com/go-json-experiment/json"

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

var (
	// JSON is the default. A value that round-trips through encoding/json
	// round-trips through it, and a string that is not UTF-8 is refused. It is
	// the only serializer whose properties move to the store one by one.
	JSON Serializer = jsonSerializer{}
	// Raw sends a []byte or a string as it is.
	Raw Serializer = rawSerializer{}
)

type jsonSerializer struct{}

func (jsonSerializer) ContentType() string { return "application/json" }

func (jsonSerializer) Marshal(v any) ([]byte, error) { return json.Marshal(v, jsonopt.Options) }

func (jsonSerializer) Unmarshal(data []byte, v any) error {
	return json.Unmarshal(data, v, jsonopt.Options)
}

type rawSerializer struct{}

func (rawSerializer) ContentType() string { return "application/octet-stream" }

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
