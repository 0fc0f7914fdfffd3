package blobstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/claimbus/claimbus/internal/pooled"
)

// download reads one blob, and reopens it at the same offset after a cut.
type download struct {
	ctx     context.Context
	store   *Store
	key     string
	body    io.ReadCloser // nil after a cut
	offset  int64
	version string // of the bytes so far, where the driver knows one
	cuts    int    // in a row, with no byte gained
	err     error  // final
}

func (d *download) open() error {
	return d.store.call(d.ctx, "get", d.key, func() (bool, error) {
		body, err := d.store.driver.Get(d.ctx, d.key, d.offset)
		if err != nil {
			return true, err
		}
		if versioned, ok := body.(interface{ Version() string }); ok {
			if d.offset > 0 && versioned.Version() != d.version {
				_ = body.Close()
				return false, fmt.Errorf("%w: the blob was overwritten while it was being read", ErrUnavailable)
			}
			d.version = versioned.Version()
		}
		d.body = body
		return true, nil
	})
}

func (d *download) Read(p []byte) (int, error) {
	for d.err == nil {
		if d.body == nil {
			d.err = d.open()
			continue
		}
		n, err := d.body.Read(p)
		if n > 0 {
			d.offset += int64(n)
			d.cuts = 0
		}
		if err == nil || err == io.EOF { // a wrapped EOF is a cut connection
			return n, err
		}
		d.cut(err)
		if n > 0 {
			return n, nil
		}
	}
	return 0, d.err
}

// WriteTo spares io.Copy a new buffer for each blob, and most of its reads.
func (d *download) WriteTo(w io.Writer) (int64, error) {
	return pooled.Copy(w, struct{ io.Reader }{d})
}

func (d *download) cut(cause error) {
	_ = d.body.Close()
	d.body = nil
	d.cuts++
	switch {
	case d.ctx.Err() != nil:
		d.err = d.ctx.Err()
	case d.cuts < maxTries:
	case errors.Is(cause, ErrDenied) || errors.Is(cause, ErrNotFound):
		d.err = fmt.Errorf("read %q in the store: %w", d.key, cause)
	default:
		// The cause is not wrapped: an io.EOF in it must not pass for the end.
		d.err = fmt.Errorf("read %q in the store: %w: %s", d.key, ErrUnavailable, cause.Error())
	}
}

func (d *download) Close() error {
	body := d.body
	d.body, d.err = nil, fs.ErrClosed
	if body == nil {
		return nil
	}
	return body.Close()
}
