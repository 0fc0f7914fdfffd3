//go:build unix

package filestore_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/stagedtest"
)

func TestPermissionsFollowTheRoot(t *testing.T) {
	defer unix.Umask(unix.Umask(0o027))
	for _, test := range []struct{ root, dir, file fs.FileMode }{
		{0o755, 0o700, 0o600},
		{0o775 | fs.ModeSetgid, 0o770 | fs.ModeSetgid, 0o660},
		{0o777, 0o777, 0o666},
		{0o777 | fs.ModeSticky, 0o700, 0o600},
	} {
		root := t.TempDir()
		must(t, os.Chmod(root, test.root))
		store := open(t, root)
		must(t, store.PutBytes(t.Context(), "a/put", nil))
		must(t, store.Copy(t.Context(), "a/copy", "a/put"))
		stagedtest.WantModes(t, root, test.dir, test.file)
	}
}

func TestNewRootIsPrivate(t *testing.T) {
	root := filepath.Join(t.TempDir(), "new")
	open(t, root)
	if info, err := os.Stat(root); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("got %v, %v; want mode 0700", info, err)
	}
}

func TestLinksDoNotLeaveTheRoot(t *testing.T) {
	root, outside := t.TempDir(), t.TempDir()
	must(t, os.WriteFile(filepath.Join(outside, "secret"), []byte("secret"), 0o600))
	must(t, os.Symlink(outside, filepath.Join(root, "dir")))
	must(t, os.Symlink(filepath.Join(outside, "secret"), filepath.Join(root, "file")))
	store, ctx := open(t, root), t.Context()

	for _, key := range []string{"file", "dir/secret"} {
		_, err := store.Get(ctx, key)
		wantKind(t, err, blobstore.ErrDenied, "escapes")
		wantKind(t, store.Copy(ctx, "copy", key), blobstore.ErrDenied, "escapes")
	}
	wantKind(t, store.PutBytes(ctx, "dir/sub/new", nil), blobstore.ErrDenied, "escapes")
	wantKind(t, store.Delete(ctx, "dir/secret"), blobstore.ErrDenied, "escapes")
	for entry, err := range store.List(ctx, "") {
		t.Errorf("listed %+v, %v", entry, err)
	}
	must(t, store.PutBytes(ctx, "file", []byte("replaces the link")))
	stagedtest.WantFiles(t, outside, "secret")
	if got, err := os.ReadFile(filepath.Join(outside, "secret")); string(got) != "secret" {
		t.Errorf("the file outside holds %q, %v", got, err)
	}
}

func TestRootMayBeALink(t *testing.T) {
	target, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(target, link))
	must(t, open(t, link).PutBytes(t.Context(), "key", nil))
	stagedtest.WantFiles(t, target, ".claimbus", "key")
}

func TestNamedPipeIsNoBlob(t *testing.T) {
	root := t.TempDir()
	must(t, unix.Mkfifo(filepath.Join(root, "pipe"), 0o600))
	_, err := open(t, root).Get(t.Context(), "pipe")
	wantKind(t, err, blobstore.ErrNotFound, "")
}
