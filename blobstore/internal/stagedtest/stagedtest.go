// Package stagedtest checks what the stores made of files have in common, by
// changing their folder behind their back.
package stagedtest

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/staged"
	"github.com/claimbus/claimbus/internal/fault"
)

// Run runs the checks. place returns the URL of a new, empty folder, ready for
// a parameter to be appended, and the folder's local path.
func Run(t *testing.T, place func(t *testing.T) (url, dir string)) {
	for name, test := range map[string]func(t *testing.T, url, dir string){
		"Unmounted":    unmounted,
		"Removed":      removed,
		"CreateFalse":  createFalse,
		"NewerLayout":  newerLayout,
		"AbortUploads": abortUploads,
		"FailedPut":    failedPutLeavesNothing,
		"ForeignFiles": foreignFiles,
	} {
		t.Run(name, func(t *testing.T) {
			url, dir := place(t)
			test(t, url, dir)
		})
	}
}

// Must ends the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantKind checks that err is of kind and of no other, and that it says text.
func WantKind(t *testing.T, err, kind error, text string) {
	t.Helper()
	for _, k := range []error{blobstore.ErrNotFound, blobstore.ErrUnavailable, blobstore.ErrDenied, fault.ErrNewerFormat} {
		if err == nil || errors.Is(err, k) != errors.Is(kind, k) || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v; want only the kind %q, and the text %q", err, kind, text)
			return
		}
	}
}

// Open opens a store until the test ends.
func Open(t *testing.T, url string) *blobstore.Store {
	t.Helper()
	store, err := blobstore.Open(t.Context(), url)
	Must(t, err)
	t.Cleanup(func() { Must(t, store.Close()) })
	return store
}

// WantAllFail checks every call, on the driver so that nothing is retried.
func WantAllFail(t *testing.T, store *blobstore.Store, kind error, text string) {
	t.Helper()
	driver := store.Driver()
	_, err := driver.Get(t.Context(), "a/key", 0)
	WantKind(t, err, kind, text)
	WantKind(t, driver.Put(t.Context(), "a/key", strings.NewReader("new"), 3), kind, text)
	errs := make([]error, 1)
	driver.Delete(t.Context(), []string{"a/key"}, errs)
	WantKind(t, errs[0], kind, text)
	for _, dir := range []string{"", "a"} {
		var last error
		for _, err := range driver.List(t.Context(), dir) {
			last = err
		}
		WantKind(t, last, kind, text)
	}
	_, err = store.AbortUploads(t.Context(), time.Now(), true)
	WantKind(t, err, kind, text)
}

// WantBlob checks what key holds.
func WantBlob(t *testing.T, store *blobstore.Store, key, want string) {
	t.Helper()
	r, err := store.Get(t.Context(), key)
	Must(t, err)
	defer r.Close()
	if got, err := io.ReadAll(r); string(got) != want || err != nil {
		t.Errorf("%q holds %d bytes, %v; they differ from the %d that were put", key, len(got), err, len(want))
	}
}

// WantFiles checks the names in a local folder.
func WantFiles(t *testing.T, dir string, want ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	Must(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	if strings.Join(got, " ") != strings.Join(want, " ") {
		t.Errorf("%s holds %q, want %q", dir, got, want)
	}
}

func filled(t *testing.T, url string) *blobstore.Store {
	t.Helper()
	store := Open(t, url)
	Must(t, store.PutBytes(t.Context(), "a/key", []byte("data")))
	return store
}

func unmounted(t *testing.T, url, dir string) {
	store := filled(t, url)
	Must(t, os.Rename(dir, dir+".share"))
	Must(t, os.Mkdir(dir, 0o755))
	WantAllFail(t, store, blobstore.ErrUnavailable, "not mounted")
	WantFiles(t, dir)
	Must(t, os.Remove(dir))
	Must(t, os.Rename(dir+".share", dir))
	WantBlob(t, store, "a/key", "data")
}

func removed(t *testing.T, url, dir string) {
	store := filled(t, url)
	Must(t, os.RemoveAll(dir))
	WantAllFail(t, store, blobstore.ErrUnavailable, "the store's folder")
	if _, err := os.Stat(dir); err == nil {
		t.Error("the folder was made again")
	}
}

func createFalse(t *testing.T, url, dir string) {
	store := Open(t, url+"create=false")
	WantAllFail(t, store, blobstore.ErrUnavailable, "not mounted")
	WantFiles(t, dir)
	filled(t, url)
	WantBlob(t, store, "a/key", "data")
}

func newerLayout(t *testing.T, url, dir string) {
	running := filled(t, url)
	Must(t, os.Rename(filepath.Join(dir, staged.UploadsDir), filepath.Join(dir, ".claimbus", "v2")))
	WantKind(t, running.PutBytes(t.Context(), "a/key", nil), fault.ErrNewerFormat, "layout 2")
	if store, err := blobstore.Open(t.Context(), url); err != nil {
		WantKind(t, err, fault.ErrNewerFormat, "layout 2")
	} else {
		defer store.Close()
		WantAllFail(t, store, fault.ErrNewerFormat, "layout 2")
	}
	WantFiles(t, filepath.Join(dir, ".claimbus"), "v2")
	WantFiles(t, filepath.Join(dir, "a"), "key")
}

func abortUploads(t *testing.T, url, dir string) {
	store, now := filled(t, url), time.Now()
	uploads := filepath.Join(dir, staged.UploadsDir)
	// Seconds apart, which a listing by the minute cannot tell.
	idleSince := now.Add(-time.Hour).Truncate(time.Minute).Add(30 * time.Second)
	for name, modified := range map[string]time.Time{
		"ANCIENT": now.AddDate(-2, 0, 0), "DEAD": idleSince.Add(-5 * time.Second), "LIVE": idleSince.Add(5 * time.Second),
	} {
		Must(t, os.WriteFile(filepath.Join(uploads, name), []byte("part"), 0o644))
		Must(t, os.Chtimes(filepath.Join(uploads, name), modified, modified))
	}
	for _, dryRun := range []bool{true, false} {
		WantFiles(t, uploads, "ANCIENT", "DEAD", "LIVE")
		if n, err := store.AbortUploads(t.Context(), idleSince, dryRun); n != 2 || err != nil {
			t.Errorf("AbortUploads(dry run %v) = %d, %v; want 2", dryRun, n, err)
		}
	}
	WantFiles(t, uploads, "LIVE")
	WantBlob(t, store, "a/key", "data")
}

func failedPutLeavesNothing(t *testing.T, url, dir string) {
	store := filled(t, url)
	for key, size := range map[string]int64{"b/short": 5, "a": 4, "a/key/below": 4} {
		if err := store.Driver().Put(t.Context(), key, strings.NewReader("part"), size); err == nil {
			t.Errorf("Put(%q) succeeded", key)
		}
	}
	WantFiles(t, dir, ".claimbus", "a")
	WantFiles(t, filepath.Join(dir, staged.UploadsDir))
	WantBlob(t, store, "a/key", "data")
}

func foreignFiles(t *testing.T, url, dir string) {
	store := filled(t, url)
	for _, name := range []string{".DS_Store", "my notes"} {
		Must(t, os.WriteFile(filepath.Join(dir, "a", name), nil, 0o644))
	}
	for entry, err := range store.Walk(t.Context(), "") {
		Must(t, err)
		Must(t, store.Delete(t.Context(), entry.Key))
	}
	WantFiles(t, filepath.Join(dir, "a"), ".DS_Store", "my notes")
}

// WantModes checks the permissions of everything below root.
func WantModes(t *testing.T, root string, dir, file fs.FileMode) {
	t.Helper()
	Must(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != root && info.Mode() != dir|fs.ModeDir && info.Mode() != file {
			t.Errorf("%s has mode %v, want %v or %v", path, info.Mode(), dir|fs.ModeDir, file)
		}
		return err
	}))
}
