// Package storetest checks a driver against the contract of [blobstore.Driver].
package storetest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/claimbus/claimbus/blobstore"
)

// Option states a trait of the store under test.
type Option int

// InMemory says that the store keeps its blobs in the test's own process, so
// that the bound on memory does not apply.
const InMemory Option = 1

// Run runs the suite as subtests of t, one after another. open returns an
// empty store, which the suite closes. With CLAIMBUS_TEST_FULL=1 in the
// environment, the streaming test carries 1 GiB; it measures the memory of the
// whole process, so run no other test beside it.
func Run(t *testing.T, open func(t *testing.T) *blobstore.Store, options ...Option) {
	for _, test := range []struct {
		name string
		run  func(suite)
	}{
		{"Sizes", suite.sizes},
		{"OddReaders", suite.oddReaders},
		{"Overwrite", suite.overwrite},
		{"FailingSource", suite.failingSource},
		{"WrongLength", suite.wrongLength},
		{"UnfinishedPut", suite.unfinishedPut},
		{"SameKeyAtOnce", suite.sameKeyAtOnce},
		{"Keys", suite.keys},
		{"Missing", suite.missing},
		{"Offsets", suite.offsets},
		{"AbandonedReads", suite.abandonedReads},
		{"Copy", suite.copies},
		{"CopiesAtOnce", suite.copiesAtOnce},
		{"List", suite.listing},
		{"ManyKeys", suite.manyKeys},
		{"UseWhileListing", suite.useWhileListing},
		{"FoldersVanish", suite.foldersVanish},
		{"PutWhileFolderVanishes", suite.putWhileFolderVanishes},
		{"Cancelled", suite.cancelled},
		{"CancelledMidway", suite.cancelledMidway},
		{"Streaming", func(s suite) { s.streaming(slices.Contains(options, InMemory)) }},
	} {
		t.Run(test.name, func(t *testing.T) {
			s := suite{T: t, ctx: t.Context(), store: open(t)}
			defer func() {
				if err := s.store.Close(); err != nil {
					t.Errorf("Close: %v", err)
				}
			}()
			test.run(s)
		})
	}
}

// multipart is past the size at which stores cut a blob into parts.
const multipart = 17<<20 + 3

// suite is one subtest and its store.
type suite struct {
	*testing.T
	ctx   context.Context
	store *blobstore.Store
}

func (s suite) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// put stores each key with its own name as content.
func (s suite) put(keys ...string) {
	s.Helper()
	for _, key := range keys {
		s.must(s.store.PutBytes(s.ctx, key, []byte(key)))
	}
}

func (s suite) read(key string) ([]byte, error) { return readAll(s.store.Get(s.ctx, key)) }

func readAll(r io.ReadCloser, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(r)
	return data, errors.Join(err, r.Close())
}

func (s suite) wantBlob(key string, want []byte) {
	s.Helper()
	got, err := s.read(key)
	s.must(err)
	if !bytes.Equal(got, want) {
		s.Fatalf("%q holds %d bytes that differ from the %d that were put", key, len(got), len(want))
	}
}

func (s suite) wantMissing(key string) {
	s.Helper()
	if got, err := s.read(key); !errors.Is(err, blobstore.ErrNotFound) || errors.Is(err, blobstore.ErrUnavailable) {
		s.Fatalf("Get(%q) = %d bytes, %v; want ErrNotFound alone", key, len(got), err)
	}
}

// wantList asks the driver itself, since the Store hides names that no key can
// have. A folder is written with a trailing slash.
func (s suite) wantList(dir string, want ...string) {
	s.Helper()
	var got []string
	for entry, err := range s.store.Driver().List(s.ctx, dir) {
		s.must(err)
		if entry.IsDir {
			entry.Key += "/"
		}
		got = append(got, entry.Key)
	}
	slices.Sort(got)
	want = slices.Sorted(slices.Values(want))
	if !slices.Equal(got, want) {
		s.Fatalf("List(%q) has %d entries, want %d:\n got %q\nwant %q",
			dir, len(got), len(want), got[:min(len(got), 20)], want[:min(len(want), 20)])
	}
}

// noise is an endless stream that depends on seed and does not compress.
func noise(seed int) io.Reader {
	return rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16), byte(seed >> 24)})
}

func content(seed, size int) []byte {
	data := make([]byte, size)
	_, _ = noise(seed).Read(data) // always fills data
	return data
}

// stream can only be read once, in order.
func stream(data []byte) io.Reader { return struct{ io.Reader }{bytes.NewReader(data)} }

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// interrupted streams data, and calls midway when half of it has been read.
func interrupted(data []byte, midway func()) io.Reader {
	pause := readerFunc(func([]byte) (int, error) {
		midway()
		return 0, io.EOF
	})
	return io.MultiReader(stream(data[:len(data)/2]), pause, stream(data[len(data)/2:]))
}
