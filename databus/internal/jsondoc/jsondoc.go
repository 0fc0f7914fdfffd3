// Package jsondoc takes large values out of a message's JSON, and puts them
// back, without ever escaping or copying them.
//
// A [Document] is JSON in which "" stands for each such [Value]. A sender gets
// one from [Codec.Encode], which hooks into the encoder for strings, byte slices
// and blobs. Values travel by their JSON Pointers, so a receiver gets a Document
// from [Locate]. [Codec.Decode] then hooks into the decoder, and hands each value
// to whatever its "" is decoded into. [Document.Join] makes ordinary JSON instead.
//
// What must stay true:
//
//   - Decoding a Document gives what decoding its ordinary JSON would give. A
//     value that no hook takes goes back into the JSON, and is never left empty.
//   - A blob is fetched only if the receiver has a field for it that is no blob.
//   - Memory is taken from the message's account before it is allocated.
//   - Time grows with the size of the JSON and its paths, and no faster.
//   - The sender's value is only read.
//
// The type parameter B is always databus.Blob, which this package cannot import.
package jsondoc

import (
	"context"
	"io"
	"sync"

	"github.com/claimbus/claimbus/databus/internal/memory"
)

// placeholder stands in the JSON for each Value.
const placeholder = `""`

// Blob is a stream of bytes, or none if it is zero.
type Blob interface {
	IsZero() bool
	Size() int64
}

// Kind is the Go type that a Value had.
type Kind string

// The kinds of Value.
const (
	Text   Kind = "text"   // a string
	Bytes  Kind = "bytes"  // a []byte
	Stream Kind = "stream" // a blob
)

// Value is a value that is not in the JSON. Its bytes are in Data or in Blob.
type Value[B Blob] struct {
	Path string // a JSON Pointer
	Kind Kind
	Data []byte
	Blob B

	offset int // of its placeholder
	// previousEnd is where the token ahead of the placeholder ends, which is where
	// a decoder stands when it calls a hook for the value.
	previousEnd int
}

// Streamed reports whether the value's bytes are not in memory.
func (v *Value[B]) Streamed() bool { return !v.Blob.IsZero() }

// InMemory is the opposite of Streamed.
func (v *Value[B]) InMemory() bool { return v.Blob.IsZero() }

// Offset is where the value's placeholder is in the Document's body.
func (v *Value[B]) Offset() int { return v.offset }

// shifted is the value in a body where its placeholder has moved.
func (v *Value[B]) shifted(by int) *Value[B] {
	moved := *v
	moved.offset += by
	moved.previousEnd = max(v.previousEnd+by, 0)
	return &moved
}

// Document is a serialized message with its large values taken out.
type Document[B Blob] struct {
	Body   []byte
	Values []*Value[B] // in the order of their placeholders
}

// Size is the document's size without its streams.
func (d Document[B]) Size() int64 {
	size := int64(len(d.Body))
	for _, v := range d.Values {
		size += int64(len(v.Data))
	}
	return size
}

// Codec encodes and decodes Documents. It is safe for concurrent use.
type Codec[B Blob] struct {
	// FromBytes makes a blob of bytes in memory.
	FromBytes func([]byte) B

	encoders, decoders sync.Pool
	handles            sync.Map // string → *handle[B]
}

// Fetcher reads a received message's streams into memory.
type Fetcher[B Blob] interface {
	// Allow refuses streams that would make the message too large.
	Allow(streams []*Value[B]) error
	// Fetch calls read with the bytes of each stream, perhaps side by side, and
	// perhaps again after a failure.
	Fetch(ctx context.Context, streams []*Value[B], read func(i int, r io.Reader) error) error
}

// Receiver is what a received Document needs in order to grow.
type Receiver[B Blob] struct {
	Fetcher[B]
	Memory *memory.Account
}
