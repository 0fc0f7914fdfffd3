package staged

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"path"

	"github.com/claimbus/claimbus/blobstore"
)

// Get implements [blobstore.Driver].
func (d *Driver) Get(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	if direct, ok := d.source.(DirectOpener); ok && d.attached.Load() && ctx.Err() == nil {
		if body, size, err := direct.OpenDirectly(key, offset); err == nil {
			return &download{ctx: ctx, body: body, left: size - offset, release: func(error) {}}, nil
		}
	}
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
	if d.err = classify(d.ctx, err); d.err == nil {
		d.err = io.EOF
	}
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

// List implements [blobstore.Driver]. It holds no connection while it yields.
func (d *Driver) List(ctx context.Context, dir string) iter.Seq2[blobstore.Entry, error] {
	return func(yield func(blobstore.Entry, error) bool) {
		var entries iter.Seq2[blobstore.Entry, error]
		err := d.with(ctx, ServerPace, func(conn Conn) (err error) {
			if dir == "" { // an empty mount point can be listed
				if err := checkPresent(conn); err != nil {
					return err
				}
			}
			if entries, err = conn.ReadDir(dir); errors.Is(err, fs.ErrNotExist) {
				return checkPresent(conn)
			}
			return err
		})
		if err != nil {
			yield(blobstore.Entry{}, err)
		}
		if entries == nil {
			return
		}
		for entry, err := range entries {
			if err = classify(ctx, errors.Join(err, ctx.Err())); err != nil {
				yield(blobstore.Entry{}, err)
				return
			}
			if blobstore.CheckKey(entry.Key) != nil {
				continue
			}
			if entry.IsDir {
				entry = blobstore.Entry{Key: entry.Key, IsDir: true}
			}
			if entry.Key = path.Join(dir, entry.Key); !yield(entry, nil) {
				return
			}
		}
	}
}

// Entries is a listing that was read whole, as [Conn.ReadDir] returns it.
func Entries(entries []blobstore.Entry) iter.Seq2[blobstore.Entry, error] {
	return func(yield func(blobstore.Entry, error) bool) {
		for _, entry := range entries {
			if !yield(entry, nil) {
				return
			}
		}
	}
}

// EntryOf converts a file or a folder. Links, pipes and devices are no blobs.
func EntryOf(info fs.FileInfo) (blobstore.Entry, bool) {
	entry := blobstore.Entry{Key: info.Name(), IsDir: info.IsDir(), Size: info.Size(), Modified: info.ModTime()}
	return entry, info.IsDir() || info.Mode().IsRegular()
}
