package filestore_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/filestore"
	"github.com/claimbus/claimbus/blobstore/internal/stagedtest"
	"github.com/claimbus/claimbus/blobstore/storetest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

var must, wantKind = stagedtest.Must, stagedtest.WantKind

func open(t *testing.T, dir string) *blobstore.Store {
	t.Helper()
	store, err := filestore.New(dir)
	must(t, err)
	return store
}

func TestContract(t *testing.T) {
	storetest.Run(t, func(t *testing.T) *blobstore.Store { return open(t, t.TempDir()) })
}

func TestLayout(t *testing.T) {
	stagedtest.Run(t, func(t *testing.T) (url, dir string) {
		dir = t.TempDir()
		return "file://" + dir + "?", dir
	})
}

func TestLocations(t *testing.T) {
	t.Chdir(t.TempDir())
	absolute := filepath.Join(t.TempDir(), "with space", "100%#")
	var stores []*blobstore.Store
	locations := []struct{ location, dir string }{
		{"bare/path", "bare/path"}, {"file://relative", "relative"}, {"file://" + absolute, absolute},
	}
	for i, test := range locations {
		store, err := blobstore.Open(t.Context(), test.location)
		must(t, err)
		stores = append(stores, store)
		locations[i].dir, err = filepath.Abs(test.dir)
		must(t, err)
	}
	t.Chdir(t.TempDir()) // must not move a store
	for i, test := range locations {
		must(t, stores[i].PutBytes(t.Context(), "a/key", []byte("data")))
		if got, err := os.ReadFile(filepath.Join(test.dir, "a", "key")); string(got) != "data" {
			t.Errorf("%s: the file holds %q, %v", test.location, got, err)
		}
	}
}

func TestBadLocations(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	for location, want := range map[string]string{
		file:                              "a file is in the way",
		"file://" + file + "?sync=false":  `unknown parameter "sync"`,
		"file://" + file + "?create=yeah": "true or false",
		"a\x00b":                          "cannot name",
	} {
		if _, err := blobstore.Open(t.Context(), location); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Open(%q) = %v, want %q", location, err, want)
		}
	}
}

func TestCopyFromVanishedStoreIsNotMissing(t *testing.T) {
	dir := t.TempDir()
	copier := open(t, dir).Driver().(blobstore.Copier)
	must(t, os.RemoveAll(filepath.Join(dir, ".claimbus")))
	wantKind(t, copier.Copy(t.Context(), "to", "from"), blobstore.ErrUnavailable, "not mounted")
}

const writerDir = "CLAIMBUS_TEST_WRITER_DIR"

func TestKilledWriter(t *testing.T) {
	if dir := os.Getenv(writerDir); dir != "" {
		store := open(t, dir)
		must(t, store.PutBytes(t.Context(), "a/first", []byte("whole")))
		t.Fatal(store.Put(t.Context(), "a/second", os.Stdin, -1)) // is killed before it returns
	}
	dir := t.TempDir()
	cmd := exec.Command(os.Args[0], "-test.run=^TestKilledWriter$")
	// With no temp folder at all, its file system cannot matter.
	cmd.Env = append(os.Environ(), writerDir+"="+dir, "TMPDIR="+filepath.Join(dir, "missing"))
	stdin, err := cmd.StdinPipe()
	must(t, err)
	writer := testsvc.Start(t, cmd)
	if _, err := stdin.Write(make([]byte, 4<<20)); err != nil { // more than a pipe holds
		t.Fatal(err, writer.Output())
	}
	writer.Kill()

	store := open(t, dir)
	r, err := store.Get(t.Context(), "a/first")
	must(t, err)
	defer r.Close()
	if got, err := io.ReadAll(r); string(got) != "whole" {
		t.Errorf("the finished blob holds %q, %v", got, err)
	}
	if _, err := store.Get(t.Context(), "a/second"); !errors.Is(err, blobstore.ErrNotFound) {
		t.Errorf("Get of the unfinished blob = %v", err)
	}
	for _, step := range []struct {
		idleSince time.Duration
		want      int
	}{{-time.Hour, 0}, {time.Hour, 1}, {time.Hour, 0}} {
		if n, err := store.AbortUploads(t.Context(), time.Now().Add(step.idleSince), false); n != step.want || err != nil {
			t.Errorf("AbortUploads(now + %v) = %d, %v; want %d", step.idleSince, n, err, step.want)
		}
	}
}

func Example() {
	dir, err := os.MkdirTemp("", "blobs")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)

	store, err := filestore.New(dir)
	if err != nil {
		panic(err)
	}
	defer store.Close()
	if err := store.PutBytes(context.Background(), "scans/7", []byte("image")); err != nil {
		panic(err)
	}
	data, err := os.ReadFile(filepath.Join(dir, "scans", "7"))
	fmt.Println(string(data), err)
	// Output: image <nil>
}
