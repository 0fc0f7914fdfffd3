package blobstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/claimbus/claimbus/internal/pooled"
	"github.com/claimbus/claimbus/internal/retry"
)

// download reads one blob, and reopens it at the same offset after a cut. A
// transfer that trickles counts as cut.
type download struct {
	ctx     context.Context
	store   *Store
	key     string
	body    *body // nil after a cut
	offset  int64
	version string // of the bytes so far, where the driver knows one
	cuts    int    // in a row, with no byte gained
	pace    pace
	err     error // final
}

// body is a driver's reader, whose reads can be given up.
type body struct {
	io.ReadCloser
	cancel context.CancelFunc
	timer  *time.Timer // runs during a read, and cancels it
}

func (b *body) readWithin(p []byte, limit time.Duration) (n int, err error) {
	if b.timer == nil {
		b.timer = time.AfterFunc(limit, b.cancel)
	} else {
		b.timer.Reset(limit)
	}
	defer b.timer.Stop()
	return b.Read(p)
}

func (b *body) Close() error {
	defer b.cancel() // afterwards, so that the driver can keep its connection
	return b.ReadCloser.Close()
}

func (d *download) open() error {
	began := time.Now()
	defer func() { d.pace.opened(time.Since(began)) }()
	return callUnchecked(d.ctx, "get", d.key, func() (bool, error) {
		opened, err := d.store.get(d.ctx, d.key, d.offset)
		if err != nil {
			return true, err
		}
		if versioned, ok := opened.ReadCloser.(interface{ Version() string }); ok {
			if d.offset > 0 && versioned.Version() != d.version {
				_ = opened.Close()
				return false, fmt.Errorf("%w: the blob was overwritten while it was being read", ErrUnavailable)
			}
			d.version = versioned.Version()
		}
		d.body = opened
		return true, nil
	})
}

func (d *download) Read(p []byte) (int, error) {
	for d.err == nil {
		if d.body == nil {
			d.err = d.open()
			continue
		}
		began := time.Now()
		n, err := d.body.readWithin(p, d.pace.window())
		if n > 0 {
			d.offset += int64(n)
			d.cuts = 0
		}
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a cut connection
			return n, err
		}
		if d.pace.read(n, time.Since(began)) {
			err = errStalled
		}
		if err == nil {
			return n, nil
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
	case d.cuts < retry.MaxTries && d.pace.stalls < maxStalls:
	case errors.Is(cause, ErrDenied) || errors.Is(cause, ErrNotFound):
		d.err = fmt.Errorf("read %q in the store: %w", d.key, cause)
	default:
		// The cause is not wrapped: an io.EOF in it must not pass for the end.
		d.err = fmt.Errorf("read %q in the store: %w: %s", d.key, ErrUnavailable, cause.Error())
	}
}

func (d *download) Close() error {
	body := d.body
	d.body = nil
	d.err = fs.ErrClosed
	if body == nil {
		return nil
	}
	return body.Close()
}
