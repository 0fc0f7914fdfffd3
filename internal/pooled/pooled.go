// Package pooled copies streams through reused buffers.
package pooled

import (
	"io"
	"sync"
)

type buffer [128 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// Copy is io.Copy with a large buffer that it need not allocate. It does not use
// w's ReadFrom, which would bring a buffer of its own.
func Copy(w io.Writer, r io.Reader) (int64, error) {
	b := buffers.Get().(*buffer)
	defer buffers.Put(b)
	return io.CopyBuffer(struct{ io.Writer }{w}, r, b[:])
}
