package natsstore

import (
	"bytes"
	"io"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// killed is an upload that has sent two chunks.
func killed(t *testing.T, d *driver, key string) *upload {
	conn, err := d.connect(t.Context())
	must(t, err)
	u := &upload{driver: d, key: key, conn: conn, chunkSize: 100}
	must(t, u.Begin(t.Context()))
	for number := range 2 {
		must(t, u.Part(t.Context(), number, hundredBytes()))
	}
	return u
}

func hundredBytes() *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(make([]byte, 100)), 0, 100)
}

func TestUnfinishedUploads(t *testing.T) {
	server, ctx := testsvc.StartNATS(t, testsvc.NATSOptions{}), t.Context()
	open := func(t *testing.T) (*blobstore.Store, *driver) {
		store := blobtest.Open(t, storeURL(server.URL))
		return store, driverOf(store)
	}
	wantAborted := func(t *testing.T, d *driver, idleSince time.Time, dryRun bool, want int) {
		t.Helper()
		if n, err := d.AbortUploads(ctx, idleSince, dryRun); n != want || err != nil {
			t.Fatalf("AbortUploads(dryRun=%v) = %d, %v; want %d", dryRun, n, err, want)
		}
	}
	t.Run("OnlyIdleOnesGo", func(t *testing.T) {
		store, d := open(t)
		data := blobtest.Content(100_000)
		must(t, store.PutBytes(ctx, "done", data))
		live, idle := killed(t, d, "live"), killed(t, d, "done")
		idleSince := time.Now()
		must(t, live.Part(ctx, 2, hundredBytes()))
		wantAborted(t, d, idleSince, true, 1)
		wantChunks(t, d, 6)
		wantAborted(t, d, idleSince, false, 1)
		wantAborted(t, d, idleSince, false, 0)
		wantChunks(t, d, 4)

		err := idle.Commit(ctx, 2)
		blobtest.WantKind(t, err, blobstore.ErrUnavailable)
		wantText(t, err, "aborted")
		must(t, live.Commit(ctx, 3))
		wantAborted(t, d, time.Now().Add(time.Hour), false, 0)
		wantCount(t, d, d.index, d.upload("*"), 0)
		blobtest.WantBlob(t, store, "done", data)
		blobtest.WantBlob(t, store, "live", make([]byte, 300))
	})
	t.Run("FailedSource", func(t *testing.T) {
		store, d := open(t)
		if store.Put(ctx, "key", blobtest.Stream(blobtest.Content(5<<20)), 6<<20) == nil {
			t.Fatal("a short source was stored")
		}
		// A chunk that was under way may arrive after the put has tidied up.
		eventually(t, func() error {
			if _, err := d.AbortUploads(ctx, time.Now().Add(time.Hour), false); err != nil || stored(t, d, d.chunks) == 0 {
				return err
			}
			return blobstore.ErrUnavailable
		})
	})
	t.Run("KilledAfterItsCommit", func(t *testing.T) {
		store, d := open(t)
		must(t, store.PutBytes(ctx, "key", blobtest.Content(100_000)))
		must(t, killed(t, d, "key").writeRecord(ctx))
		blobtest.WantBlob(t, store, "key", make([]byte, 200))
		must(t, store.Delete(ctx, "key"))
		wantChunks(t, d, 0)
		wantCount(t, d, d.index, d.entry(kindKey, "key"), 0)
	})
	t.Run("CommitRepeatedAfterALaterPut", func(t *testing.T) {
		store, d := open(t)
		first := killed(t, d, "key")
		must(t, first.writeRecord(ctx))
		first.committed = 0 // its answer was lost
		must(t, store.PutBytes(ctx, "key", []byte("later")))
		must(t, first.Commit(ctx, 2))
		blobtest.WantBlob(t, store, "key", []byte("later"))
	})
	t.Run("ChunkLostInARestart", func(t *testing.T) {
		_, d := open(t)
		u := killed(t, d, "key")
		must(t, d.purge(ctx, d.chunks, d.chunk(u.id, 1), 0))
		u.conn.Close()
		eventually(t, func() error { return d.purge(ctx, d.index, d.pruning(), 0) })
		wantText(t, u.Commit(ctx, 2), "lost chunks")
	})
}
