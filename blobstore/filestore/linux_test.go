//go:build linux

package filestore

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/staged"
	"github.com/claimbus/claimbus/blobstore/internal/stagedtest"
	"github.com/claimbus/claimbus/internal/atomicfile"
)

var must, wantKind = stagedtest.Must, stagedtest.WantKind

func TestShareNotYetMounted(t *testing.T) {
	defer func(table string, folders []string) { mountTable, mountFolders = table, folders }(mountTable, mountFolders)
	base, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	mountTable, mountFolders = base+"/mounts", []string{base + "/mnt"}
	share := base + "/mnt/my share"
	must(t, os.MkdirAll(share, 0o700))
	must(t, os.Symlink(share, base+"/link"))
	must(t, os.WriteFile(mountTable, []byte("/dev/root / ext4 rw 0 0\n"), 0o600))

	var store *blobstore.Store
	for _, dir := range []string{share, base + "/link/blobs", share + "/deep/blobs"} {
		store = stagedtest.Open(t, dir)
		stagedtest.WantAllFail(t, store, blobstore.ErrUnavailable, "is not mounted")
	}
	stagedtest.WantFiles(t, share)
	must(t, stagedtest.Open(t, base+"/elsewhere").PutBytes(t.Context(), "key", nil))

	must(t, os.WriteFile(mountTable, []byte("nas:/export "+base+`/mnt/my\040share nfs rw 0 0`+"\n"), 0o600))
	must(t, store.PutBytes(t.Context(), "key", nil))

	local := stagedtest.Open(t, base+"/mnt/local")
	marker := filepath.Join(base, "mnt", "local", staged.UploadsDir)
	stagedtest.WantAllFail(t, local, blobstore.ErrUnavailable, "make the folder "+marker)
	must(t, os.MkdirAll(marker, 0o700))
	must(t, local.PutBytes(t.Context(), "key", nil))
}

func TestFullDisk(t *testing.T) {
	check := func(t *testing.T, store *blobstore.Store, dir string) {
		err := store.Driver().Put(t.Context(), "a/large", bytes.NewReader(make([]byte, 2<<20)), 2<<20)
		wantKind(t, err, blobstore.ErrUnavailable, "no space left on device")
		stagedtest.WantFiles(t, dir, ".claimbus")
		stagedtest.WantFiles(t, filepath.Join(dir, staged.UploadsDir))
	}
	t.Run("Tmpfs", func(t *testing.T) {
		dir := t.TempDir()
		if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1m"); err != nil {
			t.Skipf("cannot mount a small file system: %v", err)
		}
		defer func() { must(t, unix.Unmount(dir, 0)) }() // fails if a file is still open
		store := stagedtest.Open(t, dir)
		check(t, store, dir)
		must(t, store.PutBytes(t.Context(), "a/small", make([]byte, 512<<10)))
	})
	t.Run("Injected", func(t *testing.T) {
		dir := t.TempDir()
		check(t, blobstore.New(staged.New(fullFolder{&folder{path: dir}}, true)), dir)
	})
}

// fullFolder makes real files, but sends their data to /dev/full.
type fullFolder struct{ *folder }

type fullConn struct{ *conn }

func (f fullFolder) Acquire(ctx context.Context, pace staged.Pace) (staged.Conn, func(error), error) {
	c, release, err := f.folder.Acquire(ctx, pace)
	if err != nil {
		return nil, nil, err
	}
	return fullConn{c.(*conn)}, release, nil
}

func (c fullConn) Create(name string, r io.Reader) error {
	return c.create(name, func(*os.File) error {
		full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		defer full.Close()
		_, err = atomicfile.Copy(full, r)
		return err
	})
}
