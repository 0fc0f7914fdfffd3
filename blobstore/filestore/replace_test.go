package filestore

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/stagedtest"
)

// playSMB makes a rename over a file delete that file first, as cifs_rename2 in
// Linux does when the server refuses to replace it. between runs after the
// delete, and can fail the rename.
func playSMB(t *testing.T, between func() error) {
	t.Cleanup(func() { rename = (*os.Root).Rename })
	rename = func(root *os.Root, from, to string) error {
		if root.Remove(to) == nil {
			if err := between(); err != nil {
				return err
			}
		}
		return root.Rename(from, to)
	}
}

func listed(t *testing.T, store *blobstore.Store) (keys []string) {
	t.Helper()
	for entry, err := range store.Walk(t.Context(), "") {
		stagedtest.Must(t, err)
		keys = append(keys, entry.Key)
	}
	return keys
}

func wantOnly(t *testing.T, store *blobstore.Store, key, content string) {
	t.Helper()
	if keys := listed(t, store); !slices.Equal(keys, []string{key}) {
		t.Errorf("listed %q, want only %q", keys, key)
	}
	stagedtest.WantBlob(t, store, key, content)
}

func TestABlobIsNeverMissingWhileItIsReplaced(t *testing.T) {
	dir := t.TempDir()
	writer, reader := stagedtest.Open(t, dir), stagedtest.Open(t, dir)
	stagedtest.Must(t, writer.PutBytes(t.Context(), "marks/a", []byte("old")))
	looked := false
	playSMB(t, func() error {
		looked = true
		wantOnly(t, reader, "marks/a", "new")
		return nil
	})
	stagedtest.Must(t, writer.PutBytes(t.Context(), "marks/a", []byte("new")))
	if !looked {
		t.Error("no rename replaced a file")
	}
	wantOnly(t, reader, "marks/a", "new")
	stagedtest.WantFiles(t, filepath.Join(dir, "marks"), "a")
}

func TestAReplacementThatStopsHalfWayKeepsTheBlob(t *testing.T) {
	dir := t.TempDir()
	store := stagedtest.Open(t, dir)
	stagedtest.Must(t, store.PutBytes(t.Context(), "marks/a", []byte("old")))
	playSMB(t, func() error { return fs.ErrPermission }) // as while a reader has the deleted file open

	err := store.Put(t.Context(), "marks/a", strings.NewReader("new"), -1)
	stagedtest.WantKind(t, err, blobstore.ErrUnavailable, "permission denied")
	wantOnly(t, store, "marks/a", "new")

	stagedtest.Must(t, store.PutBytes(t.Context(), "marks/a", []byte("newer")))
	wantOnly(t, store, "marks/a", "newer")
	stagedtest.Must(t, store.Delete(t.Context(), "marks/a"))
	stagedtest.WantFiles(t, dir, ".claimbus")
}

func TestWritersReplaceOneBlobAtOnce(t *testing.T) {
	dir := t.TempDir()
	store := stagedtest.Open(t, dir)
	var writers errgroup.Group
	for range 4 {
		writers.Go(func() error {
			for range 25 {
				if err := store.Put(t.Context(), "marks/a", strings.NewReader("same"), -1); err != nil {
					return err
				}
			}
			return nil
		})
	}
	stagedtest.Must(t, writers.Wait())
	wantOnly(t, store, "marks/a", "same")
	stagedtest.WantFiles(t, filepath.Join(dir, "marks"), "a")
}
