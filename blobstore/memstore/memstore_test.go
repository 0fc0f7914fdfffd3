package memstore_test

import (
	"crypto/rand"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/blobstore/storetest"
)

func TestContract(t *testing.T) {
	storetest.Run(t, func(*testing.T) *blobstore.Store { return memstore.New() }, storetest.InMemory)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestOnlyNamedStoresAreShared(t *testing.T) {
	name := "mem://" + rand.Text()
	for _, test := range []struct {
		writer, reader string
		want           error
	}{
		{"mem://", "mem://", blobstore.ErrNotFound},
		{name, name, nil},
		{name, name + "/other", blobstore.ErrNotFound},
	} {
		writer, err := blobstore.Open(t.Context(), test.writer)
		must(t, err)
		must(t, writer.PutBytes(t.Context(), "key", nil))
		must(t, writer.Close())
		reader, err := blobstore.Open(t.Context(), test.reader)
		must(t, err)
		if _, err := reader.Get(t.Context(), "key"); !errors.Is(err, test.want) {
			t.Errorf("put in %s, Get from %s = %v, want %v", test.writer, test.reader, err, test.want)
		}
	}
}

func TestBadURLs(t *testing.T) {
	for _, url := range []string{"mem://?size=1", "mem://user:secret@name"} {
		if _, err := blobstore.Open(t.Context(), url); err == nil {
			t.Errorf("Open(%q) succeeded", url)
		}
	}
}

func TestCopyIsDatedByTheFakeClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, start := memstore.New(), time.Now()
		must(t, store.PutBytes(t.Context(), "first", nil))
		time.Sleep(time.Hour)
		must(t, store.Copy(t.Context(), "second", "first"))
		got := ""
		for entry, err := range store.List(t.Context(), "") {
			must(t, err)
			got += fmt.Sprintln(entry.Key, entry.Modified.Sub(start))
		}
		if want := "first 0s\nsecond 1h0m0s\n"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestKeyCannotAlsoBeAFolder(t *testing.T) {
	store := memstore.New()
	must(t, store.PutBytes(t.Context(), "dir/key", nil))
	for _, key := range []string{"dir", "dir/key/below", "dir/key/far/below"} {
		if err := store.PutBytes(t.Context(), key, nil); err == nil {
			t.Errorf("Put(%q) succeeded", key)
		}
	}
}
