package staged

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/exact"
	"github.com/claimbus/claimbus/internal/fault"
)

// A rename is tried again while a janitor keeps removing the empty folder that
// was just made for it.
const (
	maxRenames          = 100
	maxFruitlessRenames = 10 // in a row, with no folder made in between
)

// Put implements [blobstore.Driver].
func (d *Driver) Put(ctx context.Context, key string, r io.Reader, size int64) error {
	pace := CallerPace
	if _, atRest := r.(io.ReaderAt); atRest && size >= 0 {
		pace = ServerPace
	}
	source := exact.NewReader(ctx, r, size)
	err := d.Publish(ctx, pace, key, func(conn Conn, temp string) error {
		if err := conn.Create(temp, source); err != nil {
			return err
		}
		return source.Err() // a client library may take a wrapped io.EOF for the end
	})
	if failed := source.Err(); failed != nil {
		return failed
	}
	return err
}

// Publish has create make a file under a temporary name, then renames it to key.
func (d *Driver) Publish(ctx context.Context, pace Pace, key string, create func(conn Conn, temp string) error) error {
	return d.with(ctx, pace, func(conn Conn) error {
		temp := UploadsDir + "/" + rand.Text()
		err := create(conn, temp)
		if err == nil {
			err = rename(conn, temp, key)
		}
		if err == nil {
			return nil
		}
		_ = conn.Remove(temp) // what stays is for AbortUploads
		gone := checkPresent(conn)
		if errors.Is(gone, errNoStore) || errors.Is(gone, fault.ErrNewerFormat) {
			return gone
		}
		if gone != nil && errors.Is(err, blobstore.ErrNotFound) { // the source of a copy, which may be there after all
			return gone
		}
		return err
	})
}

func rename(conn Conn, temp, key string) error {
	for tries, fruitless := 1, 0; ; tries++ {
		err := conn.Rename(temp, key)
		if err == nil {
			return nil
		}
		// A folder that another user has only just made may refuse for a moment.
		if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return err
		}
		failed := makeDirs(conn, parent(key))
		fruitless++
		if failed == nil {
			fruitless = 0
		}
		if tries < maxRenames && fruitless < maxFruitlessRenames {
			continue
		}
		pruneDirs(conn, parent(key))
		if errors.Is(err, fs.ErrNotExist) && errors.Is(failed, fs.ErrPermission) {
			return failed
		}
		return fmt.Errorf("move the finished upload into place: %w", err)
	}
}

// AbortUploads implements [blobstore.UploadAborter].
func (d *Driver) AbortUploads(ctx context.Context, idleSince time.Time, dryRun bool) (int, error) {
	var idle []string
	var partial error // removing those that are listed makes room for the rest
	for entry, err := range d.List(ctx, UploadsDir) {
		if errors.Is(err, ErrPartial) {
			partial = err
			break
		} else if err != nil {
			return 0, err
		}
		if !entry.IsDir && entry.Modified.Before(idleSince) {
			idle = append(idle, entry.Key)
		}
	}
	if dryRun || len(idle) == 0 {
		return len(idle), partial
	}
	removed := 0
	err := d.with(ctx, ServerPace, func(conn Conn) (first error) {
		for _, name := range idle {
			if err := conn.Remove(name); err == nil {
				removed++
			} else if first == nil && !errors.Is(err, fs.ErrNotExist) {
				first = err
			}
		}
		return first
	})
	return removed, cmp.Or(err, partial)
}
