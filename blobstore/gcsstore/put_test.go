package gcsstore

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
	"github.com/claimbus/claimbus/internal/retry"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func testChecksums(t *testing.T, s *standIn) {
	store := s.open("")
	must(t, store.PutBytes(t.Context(), "key", []byte("old")))
	s.on(func(_ http.ResponseWriter, r *http.Request) bool {
		body, _ := io.ReadAll(r.Body)
		if len(body) > 10_000 {
			body[5000]++
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		return false
	})
	for _, size := range []int{20_000, 17 << 20} {
		blobtest.WantKind(t, store.Driver().Put(t.Context(), "key", bytes.NewReader(blobtest.Content(size)), int64(size)), blobstore.ErrUnavailable)
		blobtest.WantBlob(t, store, "key", []byte("old"))
	}
}

func testResumableUploads(t *testing.T, s *standIn) {
	store, data := s.open(""), blobtest.Content(largeChunk+100)
	put := func() error { return store.Put(t.Context(), "key", blobtest.Stream(data), -1) }

	var chunks atomic.Int64
	s.on(func(_ http.ResponseWriter, r *http.Request) bool {
		if isChunk(r) && chunks.Add(1)%2 == 1 { // it arrives, and the answer is lost
			s.serveChunk(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		return false
	})
	must(t, put())
	blobtest.WantBlob(t, store, "key", data)

	chunks.Store(0)
	s.on(func(_ http.ResponseWriter, r *http.Request) bool {
		if isChunk(r) {
			chunks.Add(1)
			panic(http.ErrAbortHandler)
		}
		return false
	})
	blobtest.WantKind(t, put(), blobstore.ErrUnavailable, "secret-")
	if chunks.Load() != retry.MaxTries {
		t.Errorf("a chunk was sent %d times, want %d", chunks.Load(), retry.MaxTries)
	}

	s.refuse(isChunk, http.StatusNotFound, "notFound")
	wantText(t, put(), "dropped the upload")
	s.refuse(everything, http.StatusForbidden, "forbidden")
	blobtest.WantKind(t, put(), blobstore.ErrDenied)
	if !largeChunks.TryAcquire(2) {
		t.Fatal("a failed upload has kept its large chunk")
	}
	largeChunks.Release(2)
}

func testOneWriteASecond(t *testing.T, s *standIn) {
	s.oneASecond.Store(true)
	location, ctx := s.location(), t.Context()
	// More instances than would get their turns within the timeout.
	var instances errgroup.Group
	for i := range 50 {
		d := blobtest.Open(t, location).Driver()
		instances.Go(func() error { return d.Put(ctx, "hold", strings.NewReader(""), 0) })
		instances.Go(func() error { return d.Put(ctx, "mark", bytes.NewReader([]byte{byte(i)}), 1) })
	}
	must(t, instances.Wait())
	if s.throttled.Load() == 0 {
		t.Error("no write was throttled")
	}

	// Writes that follow each other all take effect.
	store := blobtest.Open(t, location)
	blobtest.WantBlob(t, store, "hold", nil)
	for _, attempts := range []string{"1", "2", ""} {
		must(t, store.PutBytes(ctx, "counter", []byte(attempts)))
		blobtest.WantBlob(t, store, "counter", []byte(attempts))
	}
	must(t, store.Delete(ctx, "counter"))
	blobtest.WantKind(t, getError(t, store, "counter"), blobstore.ErrNotFound)

	s.refuse(func(r *http.Request) bool { return r.Method == http.MethodPost }, http.StatusTooManyRequests, "rateLimitExceeded")
	blobtest.WantKind(t, blobtest.Open(t, location+"&timeout=1s").PutBytes(ctx, "mark", []byte("never")), blobstore.ErrUnavailable)
}

func TestSmallPutsNeedNoChunk(t *testing.T) {
	store := blobtest.Open(t, testsvc.FakeGCS(t).StoreURL(t))
	const puts = 20
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range puts {
		must(t, store.Put(t.Context(), "key", blobtest.Stream(make([]byte, 1000)), -1))
	}
	runtime.ReadMemStats(&after)
	each := (after.TotalAlloc - before.TotalAlloc) / puts
	if t.Logf("%d KiB for each put", each>>10); each >= smallChunk {
		t.Error("that is as much as a chunk")
	}
}
