package codec

import (
	"io"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	// parallelBlocks is how many blocks of a long stream are in the works at once.
	parallelBlocks = 8
	// parallelStreams is how many streams of a process use several cores. Each
	// takes megabytes for that, and more streams keep the cores busy anyway.
	parallelStreams = 4
)

var parallel = semaphore.NewWeighted(parallelStreams)

// NewParallelWriter is [Compressor.NewWriter] for a long stream: it uses several
// cores, unless a few others already do. It must be closed, also after an error.
func (c *Compressor) NewParallelWriter(w io.Writer) io.WriteCloser {
	if c == Gzip || !parallel.TryAcquire(1) {
		return c.NewWriter(w)
	}
	enc := c.newEncoder(parallelBlocks)
	enc.Reset(w)
	return &parallelWriter{WriteCloser: enc}
}

type parallelWriter struct {
	io.WriteCloser
	released sync.Once
}

func (w *parallelWriter) Close() error {
	defer w.released.Do(func() { parallel.Release(1) })
	return w.WriteCloser.Close()
}

// NewParallelReader is [Compressor.NewReader] for a long stream: with Snappy it
// uses several cores and reads r ahead, unless a few others already do. Close
// waits for a read of r that is under way.
func (c *Compressor) NewParallelReader(r io.Reader) (io.ReadCloser, error) {
	if c != Snappy || !parallel.TryAcquire(1) {
		return c.NewReader(r)
	}
	return withoutPadding(r, func(r io.Reader) (io.ReadCloser, error) {
		decoded, w := io.Pipe()
		done := make(chan struct{})
		go func() {
			defer close(done)
			defer parallel.Release(1)
			dec := newS2Decoder(snappyBlock).Reader
			dec.Reset(r)
			_, err := dec.DecodeConcurrent(w, 2*parallelBlocks)
			w.CloseWithError(err)
		}()
		return parallelReader{decoded, done}, nil
	})
}

type parallelReader struct {
	*io.PipeReader
	done <-chan struct{}
}

func (r parallelReader) Close() error {
	defer func() { <-r.done }()
	return r.PipeReader.Close()
}
