// Package filestore keeps blobs as files in a folder, on a local disk or a
// mounted share. Importing it registers file://PATH, and the bare path.
//
// Files are private to their owner, unless the folder itself is writable by
// its group or by everyone: then so is what the store makes in it.
package filestore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/staged"
	"github.com/claimbus/claimbus/internal/atomicfile"
	"github.com/claimbus/claimbus/internal/urls"
)

func init() { blobstore.Register("file", open) }

// New opens the store in dir, and makes it if need be. It succeeds while a
// share is down; calls fail with [blobstore.ErrUnavailable] until it is back.
// A folder that vanishes later is not made again.
func New(dir string) (*blobstore.Store, error) {
	d, err := newDriver(context.Background(), dir, true)
	if err != nil {
		return nil, err
	}
	return blobstore.New(d), nil
}

func open(ctx context.Context, u *url.URL) (blobstore.Driver, error) {
	params := urls.ParamsOf(u)
	create := params.Bool("create", true)
	if err := params.Err(); err != nil {
		return nil, err
	}
	dir := u.Path
	if rest := strings.TrimPrefix(dir, "/"); strings.HasSuffix(filepath.VolumeName(rest), ":") {
		dir = rest // file:///C:/blobs
	}
	return newDriver(ctx, dir, create)
}

type driver struct{ *staged.Driver }

func newDriver(ctx context.Context, dir string, create bool) (blobstore.Driver, error) {
	if dir == "" || strings.ContainsRune(dir, 0) {
		return nil, fmt.Errorf("%q cannot name the store's folder", dir)
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if info, err := os.Stat(dir); errors.Is(err, syscall.ENOTDIR) || err == nil && !info.IsDir() {
		return nil, fmt.Errorf("%s cannot be the store's folder: a file is in the way", dir)
	}
	f := &folder{path: dir}
	f.mayCreate.Store(create)
	d := driver{staged.New(f, create)}
	if err := d.Attach(ctx); err != nil && !errors.Is(err, blobstore.ErrUnavailable) {
		return nil, fmt.Errorf("folder %s: %w", dir, err)
	}
	return d, nil
}

// Copy goes from file to file, which lets the kernel share the blocks, or a
// share's server do the work.
func (d driver) Copy(ctx context.Context, dst, src string) error {
	return d.Publish(ctx, staged.ServerPace, dst, func(c staged.Conn, temp string) error {
		local := c.(*conn)
		from, _, err := local.openFile(src)
		if errors.Is(err, fs.ErrNotExist) {
			return blobstore.ErrNotFound
		} else if err != nil {
			return err
		}
		defer from.Close()
		return local.create(temp, func(to *os.File) error { return copyFile(ctx, to, from) })
	})
}

func copyFile(ctx context.Context, to, from *os.File) error {
	for offset := int64(0); ctx.Err() == nil; offset += atomicfile.WritebackStep {
		if _, err := io.CopyN(to, from, atomicfile.WritebackStep); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		atomicfile.StartWriteback(to, offset, atomicfile.WritebackStep)
	}
	return ctx.Err()
}
