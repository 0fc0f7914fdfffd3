package sqlstore_test

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
)

func TestListPrefix(t *testing.T) {
	store := blobtest.Open(t, "sqlite://"+filepath.Join(t.TempDir(), "blobs.db"))
	for _, key := range []string{"d/a", "d/b.1", "d/b.~", "d/b.x/deep", "d/b0", "d/c", "e/b.1"} {
		blobtest.Must(t, store.PutBytes(t.Context(), key, nil))
	}
	var got []string
	for entry, err := range store.ListPrefix(t.Context(), "d", "b.") {
		blobtest.Must(t, err)
		got = append(got, entry.Key)
	}
	if want := []string{"d/b.1", "d/b.x", "d/b.~"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
