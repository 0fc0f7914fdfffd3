package atomicfile

import (
	"io"
	"os"
	"sync"
)

// WritebackStep is how many bytes to write between calls of [StartWriteback].
const WritebackStep = 8 << 20

type buffer [512 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// Copy writes r to the new file f. The disk works while it copies, so the sync
// that follows has little left to do.
func Copy(f *os.File, r io.Reader) (int64, error) {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	w := &eagerWriter{file: f}
	return io.CopyBuffer(w, r, buf[:])
}

type eagerWriter struct {
	file             *os.File
	written, started int64
}

func (w *eagerWriter) Write(p []byte) (int, error) {
	n, err := w.file.Write(p)
	w.written += int64(n)
	if w.written-w.started >= WritebackStep {
		// The page that is still being filled would be written twice.
		end := w.written - w.written%WritebackStep
		StartWriteback(w.file, w.started, end-w.started)
		w.started = end
	}
	return n, err
}
