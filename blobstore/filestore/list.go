package filestore

import (
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"slices"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/staged"
)

// listBatch is how many names a listing holds at once.
const listBatch = 4096

func (c *conn) ReadDir(dir string) (iter.Seq2[blobstore.Entry, error], error) {
	// The final dot refuses a named pipe, where opening it would wait.
	folder, err := c.root.OpenRoot(path.Clean(dir) + "/.")
	if err != nil {
		return nil, portable(err)
	}
	return func(yield func(blobstore.Entry, error) bool) {
		defer folder.Close()
		// A folder that goes with its last key has nothing more to list.
		if err := readEntries(folder, yield); err != nil && !errors.Is(err, fs.ErrNotExist) {
			yield(blobstore.Entry{}, err)
		}
	}, nil
}

// readEntries looks up each name itself, because File.Readdir leaves out a file
// that is being replaced.
func readEntries(folder *os.Root, yield func(blobstore.Entry, error) bool) error {
	f, err := folder.Open(".")
	if err != nil {
		return err
	}
	defer f.Close()
	for {
		names, err := f.Readdirnames(listBatch)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range blobNames(names) {
			if blobstore.CheckKey(name) != nil {
				continue // somebody else's file
			}
			info, err := lookUp(name, folder.Lstat)
			if errors.Is(err, fs.ErrNotExist) {
				continue // deleted since
			} else if err != nil {
				return err
			}
			entry, ok := staged.EntryOf(info)
			entry.Key = name
			if ok && !yield(entry, nil) {
				return nil
			}
		}
	}
}

// blobNames counts a replacement as the blob that it replaces.
func blobNames(files []string) []string {
	for i, file := range files {
		files[i] = replacedBy(file)
	}
	slices.Sort(files)
	return slices.Compact(files)
}
