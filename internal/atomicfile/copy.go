package atomicfile

import (
	"io"
	"os"

	"github.com/claimbus/claimbus/internal/pooled"
)

// WritebackStep is how many bytes to write between calls of [StartWriteback].
const WritebackStep = 8 << 20

// Copy writes r to the new file f. Past its first megabytes it reads, which may
// mean decompressing, while it writes. The disk works meanwhile too, so the sync
// that follows has little left to do.
func Copy(f *os.File, r io.Reader) (int64, error) {
	w := &eagerWriter{file: f}
	if n, err := pooled.Copy(w, io.LimitReader(r, WritebackStep)); err != nil || n < WritebackStep {
		return n, err
	}

	filling, writing := pooled.Get(), pooled.Get()
	defer filling.Release()
	defer writing.Release()
	written := make(chan error, 1)
	written <- nil
	for {
		n, readErr := fill(r, filling[:])
		if err := <-written; err != nil {
			return w.written, err
		}
		if readErr == io.EOF { //nolint:errorlint // only the bare value is a clean end
			_, err := w.Write(filling[:n])
			return w.written, err
		} else if readErr != nil {
			return w.written, readErr
		}
		filling, writing = writing, filling
		go func(full []byte) {
			_, err := w.Write(full)
			written <- err
		}(writing[:n])
	}
}

// fill is io.ReadFull, but passes on r's own error, which may be io.ErrUnexpectedEOF.
func fill(r io.Reader, p []byte) (filled int, err error) {
	for filled < len(p) && err == nil {
		var n int
		n, err = r.Read(p[filled:])
		filled += n
	}
	return filled, err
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
