package codec

import (
	"io"

	"github.com/klauspost/compress/s2"
)

// parallelBlocks is how many blocks of a long stream are in the works at once.
const parallelBlocks = 8

// NewParallelWriter is [Compressor.NewWriter] for a long stream: it uses several
// cores. It must be closed, also after an error.
func (c *Compressor) NewParallelWriter(w io.Writer) io.WriteCloser {
	enc := c.newEncoder(parallelBlocks)
	enc.Reset(w)
	return enc
}

// NewParallelReader is [Compressor.NewReader] for a long stream: with Snappy it
// uses several cores, and reads r ahead. Close waits for a read of r that is
// under way.
func (c *Compressor) NewParallelReader(r io.Reader) (io.ReadCloser, error) {
	if c != Snappy {
		return c.NewReader(r)
	}
	decoded, w := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, err := s2.NewReader(r, s2.ReaderMaxBlockSize(snappyBlock)).DecodeConcurrent(w, 2*parallelBlocks)
		w.CloseWithError(err)
	}()
	return parallelReader{decoded, done}, nil
}

type parallelReader struct {
	*io.PipeReader
	done <-chan struct{}
}

func (r parallelReader) Close() error {
	defer func() { <-r.done }()
	return r.PipeReader.Close()
}
