package ops_test

import (
	"context"
	"iter"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
)

// crowded lists a folder's one blob many times, and measures the heap at the end.
type crowded struct {
	blobstore.Driver
	folder databus.Folder
	blobs  int64
	heap   uint64
}

func (c *crowded) key() string {
	return c.folder.Dir() + "/" + databus.MessageUUID("a").String() + "." + databus.Digest(nil)
}

func (c *crowded) List(ctx context.Context, dir string) iter.Seq2[blobstore.Entry, error] {
	if dir != c.folder.Dir() {
		return c.Driver.List(ctx, dir)
	}
	return func(yield func(blobstore.Entry, error) bool) {
		key := c.key()
		for range c.blobs {
			if !yield(blobstore.Entry{Key: key, Size: 2}, nil) {
				return
			}
		}
		c.heap = max(c.heap, liveHeap())
	}
}

func liveHeap() uint64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats.HeapAlloc
}

func TestListingKeepsNoBlobInMemory(t *testing.T) {
	driver := &crowded{Driver: memstore.New().Driver(), folder: layout.NewFolder(databus.Queue("q"), time.Now(), day), blobs: 50_000}
	if os.Getenv("CLAIMBUS_TEST_FULL") != "" {
		driver.blobs = 1_000_000
	}
	f, store := fixture{T: t}, blobstore.New(driver)
	f.must(store.PutBytes(t.Context(), driver.key(), nil))
	system, err := ops.New(ops.Config{Store: store})
	f.must(err)

	before := liveHeap()
	usage, err := system.Usage(t.Context(), nil)
	f.must(err)
	f.equal("blobs", usage.Blobs, ops.Amount{Count: driver.blobs, Bytes: 2 * driver.blobs})
	_, err = system.Find(t.Context(), "b", nil)
	f.must(err)
	grown := int64(driver.heap) - int64(before)
	t.Logf("%d blobs took %d bytes", driver.blobs, grown)
	if grown > 1<<20 { // a list of their entries would be over 2 MiB
		t.Errorf("the heap grew by %d bytes", grown)
	}
}
