package gcsstore

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
)

func testImport(t *testing.T, s *standIn) {
	from, to, ctx := s.open(""), s.open(""), t.Context()
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	_, err := zip.Write(blobtest.Content(1000))
	must(t, errors.Join(err, zip.Close()))
	const name = "by other/software: é?#%2F+.gz"
	w := driverOf(from).object(name).NewWriter(ctx)
	w.ChunkSize = 0
	w.ContentEncoding = "gzip"
	_, err = w.Write(packed.Bytes())
	must(t, errors.Join(err, w.Close()))

	r, err := from.GetObject(ctx, name)
	must(t, err)
	defer r.Close()
	blobtest.WantRest(t, r, packed.Bytes())
	must(t, to.Import(ctx, "key", from, name))
	blobtest.WantBlob(t, to, "key", packed.Bytes())
	blobtest.WantKind(t, to.Import(ctx, "key", from, "missing"), blobstore.ErrNotFound)

	elsewhere := blobtest.Open(t, s.fake.StoreURL(t))
	s.refuse(isCopy, http.StatusForbidden, "forbidden")
	for _, source := range []*blobstore.Store{elsewhere, from} {
		if err := to.Import(ctx, "other", source, name); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("Import = %v, want it left to the caller", err)
		}
	}
	must(t, to.Copy(ctx, "streamed", "key"))
	blobtest.WantBlob(t, to, "streamed", packed.Bytes())
}

func testCopyInSteps(t *testing.T, s *standIn) {
	store, data, ctx := s.open(""), blobtest.Content(17<<20), t.Context()
	must(t, store.PutBytes(ctx, "from", data))
	var broken atomic.Bool
	s.on(func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case isCopy(r) && !r.URL.Query().Has("rewriteToken"):
			_, _ = io.WriteString(w, `{"done": false, "rewriteToken": "half", "totalBytesRewritten": "1", "objectSize": "2"}`)
		case isCopy(r) && broken.Load():
			fail(w, http.StatusInternalServerError, "backendError")
		default:
			return false
		}
		return true
	})
	must(t, store.Copy(ctx, "to", "from"))
	blobtest.WantBlob(t, store, "to", data)
	broken.Store(true)
	blobtest.WantKind(t, driverOf(store).Copy(ctx, "half", "from"), blobstore.ErrUnavailable)
	blobtest.WantKind(t, getError(t, store, "half"), blobstore.ErrNotFound)
}
