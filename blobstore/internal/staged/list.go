package staged

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"path"

	"github.com/claimbus/claimbus/blobstore"
)

// List implements [blobstore.Driver]. It holds no connection while it yields.
//
// A folder that the server shows only in part is listed again for as long as
// that brings up more. So a caller that deletes as it goes gets to the end of a
// folder of any size. Any other gets the part, and then an error.
func (d *Driver) List(ctx context.Context, dir string) iter.Seq2[blobstore.Entry, error] {
	return func(yield func(blobstore.Entry, error) bool) {
		yielded := map[string]bool{} // from partial listings only
		for {
			listing, err := d.readDir(ctx, dir)
			if err != nil {
				yield(blobstore.Entry{}, err)
				return
			}
			fresh, repeated := 0, 0
			for entry, err := range listing.entries {
				if err = classify(ctx, errors.Join(err, ctx.Err())); err != nil {
					yield(blobstore.Entry{}, err)
					return
				}
				if yielded[entry.Key] {
					repeated++
					continue
				}
				fresh++
				if listing.partial != nil {
					yielded[entry.Key] = true
				}
				if blobstore.CheckKey(entry.Key) == nil && !yield(inFolder(dir, entry), nil) {
					return
				}
			}
			if listing.partial == nil {
				return
			}
			// Senders alone bring up a few new entries each time, without end.
			if fresh <= repeated/10 {
				yield(blobstore.Entry{}, classify(ctx, listing.partial))
				return
			}
		}
	}
}

type listing struct {
	entries iter.Seq2[blobstore.Entry, error]
	partial error // why some are left out
}

func (d *Driver) readDir(ctx context.Context, dir string) (l listing, err error) {
	err = d.with(ctx, ServerPace, func(conn Conn) (err error) {
		if dir == "" { // an empty mount point can be listed
			if err := checkPresent(conn); err != nil {
				return err
			}
		}
		l.entries, err = conn.ReadDir(dir)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			l.entries = Entries(nil)
			return checkPresent(conn)
		case errors.Is(err, ErrPartial) && l.entries != nil:
			l.partial = err
			return nil
		}
		return err
	})
	return l, err
}

func inFolder(dir string, entry blobstore.Entry) blobstore.Entry {
	entry.Key = path.Join(dir, entry.Key)
	if entry.IsDir {
		return blobstore.Entry{Key: entry.Key, IsDir: true}
	}
	return entry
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
