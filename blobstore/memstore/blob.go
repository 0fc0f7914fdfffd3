package memstore

import (
	"bytes"
	"context"
	"io"
	"time"
)

// Chunks spare a large blob the copying of a growing slice.
const chunkSize = 1 << 20

// blob never changes once stored, so readers and copies share its chunks.
type blob struct {
	chunks   [][]byte // all but the last hold chunkSize bytes
	size     int64
	modified time.Time
}

func readBlob(r io.Reader, size int64) (blob, error) {
	var b blob
	for {
		chunk, err := readChunk(r, size-b.size)
		if err != nil {
			return blob{}, err
		}
		b.chunks = append(b.chunks, chunk)
		b.size += int64(len(chunk))
		if len(chunk) < chunkSize {
			return b, nil
		}
	}
}

// readChunk reads a full chunk or the rest of r. left is negative if unknown.
func readChunk(r io.Reader, left int64) ([]byte, error) {
	if left < 0 {
		chunk, err := io.ReadAll(io.LimitReader(r, chunkSize))
		return bytes.Clone(chunk), err // without the spare capacity
	}
	chunk := make([]byte, min(left, chunkSize-1)+1) // one more, to meet the end
	for n := 0; ; {
		read, err := r.Read(chunk[n:])
		n += read
		switch {
		case err == io.EOF: // a wrapped EOF is a failure
			return chunk[:n], nil
		case err != nil || n == len(chunk):
			return chunk, err
		}
	}
}

type reader struct {
	ctx    context.Context
	blob   *blob
	offset int64
}

func (r *reader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	if r.offset >= r.blob.size {
		return 0, io.EOF
	}
	n := copy(p, r.blob.chunks[r.offset/chunkSize][r.offset%chunkSize:])
	r.offset += int64(n)
	return n, nil
}

func (r *reader) Close() error { return nil }
