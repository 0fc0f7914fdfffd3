package staged

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/claimbus/claimbus/blobstore"
)

// Get implements [blobstore.Driver].
func (d *Driver) Get(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	conn, release, err := d.acquire(ctx, CallerPace)
	if err != nil {
		return nil, classify(ctx, err)
	}
	body, size, err := conn.Open(key, offset)
	if errors.Is(err, fs.ErrNotExist) {
		if err = checkPresent(conn); err == nil {
			err = blobstore.ErrNotFound
		}
	}
	if err != nil {
		release(err)
		return nil, classify(ctx, err)
	}
	return &download{ctx: ctx, body: body, left: size - offset, release: release}, nil
}

// download gives its connection back as soon as it ends.
type download struct {
	ctx     context.Context
	body    io.ReadCloser
	left    int64
	release func(error)
	err     error // final
}

func (d *download) Read(p []byte) (int, error) {
	if d.err != nil {
		return 0, d.err
	}
	n, err := 0, d.ctx.Err()
	if err == nil {
		n, err = d.body.Read(p)
		d.left -= int64(n)
	}
	switch {
	case err == nil:
	case err != io.EOF: //nolint:errorlint // a wrapped EOF is a cut connection
		d.end(err)
	case d.left > 0:
		d.end(fmt.Errorf("the download ended %d bytes early", d.left))
	default:
		d.end(nil)
	}
	return n, d.err
}

func (d *download) end(err error) {
	if closeErr := d.body.Close(); err == nil {
		err = closeErr
	}
	d.release(err)
	d.err = cmp.Or(classify(d.ctx, err), io.EOF)
}

func (d *download) Close() error {
	if d.left <= 0 {
		_, _ = d.Read(make([]byte, 1)) // meeting the end keeps the connection usable
	}
	if d.err == nil {
		d.end(nil)
	}
	d.err = fs.ErrClosed
	return nil
}
