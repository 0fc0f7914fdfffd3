package jsondoc

import (
	"context"
	"crypto/rand"
	"slices"
	"sync/atomic"

	"github.com/go-json-experiment/json"

	"github.com/claimbus/claimbus/internal/jsonopt"
)

// handle gets a stream past a type's own UnmarshalJSON, where no hook reaches.
// The JSON has the handle's random bytes in the stream's place, and
// [Codec.UnmarshalBlob] trades them for the stream.
type handle[B Blob] struct {
	code   string
	stream *Value[B]
	used   atomic.Bool
}

const handleSize = 24

// addHandles puts a new handle into the JSON for each of streams that is still
// outside it.
func (d *decoding[B]) addHandles(ctx context.Context, streams []*Value[B]) error {
	paths := pathsOf(streams)
	d.handles = nil
	d.doc.Values = slices.Clone(d.doc.Values)
	for i, v := range d.doc.Values {
		if paths[v.Path] && v.Streamed() {
			code := make([]byte, handleSize)
			rand.Read(code)
			d.handles = append(d.handles, &handle[B]{code: string(code), stream: v})
			d.doc.Values[i] = v.with(Bytes, code)
		}
	}
	joined, err := d.doc.Join(ctx, d.receiver, func(v *Value[B]) bool { return paths[v.Path] })
	d.doc = joined
	d.failed = err != nil
	return err
}

// unusedHandles returns the paths of the streams that no blob has taken.
func (d *decoding[B]) unusedHandles() map[string]bool {
	unused := map[string]bool{}
	for _, h := range d.handles {
		if !h.used.Load() {
			unused[h.stream.Path] = true
		}
	}
	return unused
}

// publish makes handles valid until withdraw is called.
func (c *Codec[B]) publish(handles []*handle[B]) (withdraw func()) {
	for _, h := range handles {
		c.handles.Store(h.code, h)
	}
	return func() {
		for _, h := range handles {
			c.handles.Delete(h.code)
		}
	}
}

// UnmarshalBlob does the work of a blob's UnmarshalJSON: text is null, base64 or
// a handle.
func (c *Codec[B]) UnmarshalBlob(text []byte) (blob B, err error) {
	var data []byte
	if err := json.Unmarshal(text, &data, jsonopt.Options); err != nil || data == nil {
		return blob, err
	}
	if len(data) == handleSize {
		if found, ok := c.handles.Load(string(data)); ok {
			h := found.(*handle[B])
			h.used.Store(true)
			return h.stream.Blob, nil
		}
	}
	return c.FromBytes(data), nil
}
