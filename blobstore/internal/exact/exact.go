// Package exact holds the source of a put to the rules of blobstore.Driver.
package exact

import (
	"context"
	"fmt"
	"io"
)

// Reader ends in io.EOF only if its source did so after exactly the stated
// number of bytes. No other error of it equals io.EOF or io.ErrUnexpectedEOF,
// so io.ReadFull and its like cannot take a failure for the end.
type Reader struct {
	ctx    context.Context
	source io.Reader
	size   int64
	count  int64
	err    error
}

// NewReader reads source until ctx ends. size is negative if unknown.
func NewReader(ctx context.Context, source io.Reader, size int64) *Reader {
	return &Reader{ctx: ctx, source: source, size: size}
}

func (r *Reader) Read(p []byte) (int, error) {
	if r.err == nil {
		r.err = r.ctx.Err()
	}
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.source.Read(p)
	r.count += int64(n)
	switch {
	case err != nil && err != io.EOF: // a wrapped EOF is a failure
		r.err = fmt.Errorf("read the source: %w", err)
	case r.size >= 0 && r.count > r.size:
		r.err = fmt.Errorf("the source is longer than the stated %d bytes", r.size)
	case err != nil && r.count < r.size:
		r.err = fmt.Errorf("the source ended after %d of the stated %d bytes", r.count, r.size)
	default:
		r.err = err
	}
	return n, r.err
}

// Err is the failure of the source or the context, if there was one. It tells
// that from a failure of the store, whatever a client library made of it.
func (r *Reader) Err() error {
	if r.err == io.EOF { //nolint:errorlint // as in Read
		return nil
	}
	return r.err
}
