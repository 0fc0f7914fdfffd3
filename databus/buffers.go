package databus

import (
	"bytes"
	"context"
	"io"
	"sync"
)

const (
	// maxPooled is the largest buffer worth keeping, and the largest blob that
	// is encoded in memory before its upload.
	maxPooled = 8 << 20
	chunkSize = 256 << 10
)

var (
	buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}
	chunks  = sync.Pool{New: func() any { return new([chunkSize]byte) }}
)

// borrowBuffer returns an empty buffer with room for size bytes.
func borrowBuffer(size int) *bytes.Buffer {
	b := buffers.Get().(*bytes.Buffer)
	b.Reset()
	b.Grow(size)
	return b
}

func returnBuffer(b *bytes.Buffer) {
	if b.Cap() <= 2*maxPooled {
		buffers.Put(b)
	}
}

// copyStream is io.Copy in large chunks, and stops between them if ctx ends.
func copyStream(ctx context.Context, w io.Writer, r io.Reader) (int64, error) {
	chunk := chunks.Get().(*[chunkSize]byte)
	defer chunks.Put(chunk)
	return io.CopyBuffer(struct{ io.Writer }{w}, contextReader{ctx, r}, chunk[:])
}

type contextReader struct {
	ctx context.Context
	r   io.Reader
}

func (c contextReader) Read(p []byte) (int, error) {
	if err := c.ctx.Err(); err != nil {
		return 0, err
	}
	return c.r.Read(p)
}

// await runs work, which may be stuck in a user's reader, until ctx ends.
func await(ctx context.Context, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
