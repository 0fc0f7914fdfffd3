// Package pooled copies streams through reused buffers.
package pooled

import (
	"io"
	"sync"
)

// Size is the size of a Buffer.
const Size = 128 << 10

// Buffer is scratch space.
type Buffer [Size]byte

var buffers = sync.Pool{New: func() any { return new(Buffer) }}

// Get borrows a Buffer, which holds what its last user left in it.
func Get() *Buffer { return buffers.Get().(*Buffer) }

// Release gives the Buffer back.
func (b *Buffer) Release() { buffers.Put(b) }

// Copy is io.Copy with a large buffer that it need not allocate. It does not use
// w's ReadFrom, which would bring a buffer of its own.
func Copy(w io.Writer, r io.Reader) (int64, error) {
	b := Get()
	defer b.Release()
	return io.CopyBuffer(struct{ io.Writer }{w}, r, b[:])
}
