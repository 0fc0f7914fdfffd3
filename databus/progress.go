package databus

import (
	"io"
	"os"
	"sync"
)

// seekable is a source whose upload the Store can try again.
type seekable interface {
	io.Reader
	io.ReaderAt
}

// watch returns f, which tells progress, unless that is nil, how far it is read.
func watch(f *os.File, progress func(int64)) seekable {
	if progress == nil {
		return f
	}
	return &watchedFile{seekable: f, progress: progress}
}

// watchedFile reports the furthest byte, and not a sum, because a driver may
// read a part twice. A source of a known size is read only through ReadAt.
type watchedFile struct {
	seekable
	progress func(int64)

	mu       sync.Mutex
	furthest int64
}

func (w *watchedFile) ReadAt(p []byte, offset int64) (n int, err error) {
	defer catchPanic("the progress function", &err) // it runs on the driver's goroutines
	n, err = w.seekable.ReadAt(p, offset)
	w.mu.Lock()
	defer w.mu.Unlock()
	if end := offset + int64(n); n > 0 && end > w.furthest {
		w.furthest = end
		w.progress(end)
	}
	return n, err
}
