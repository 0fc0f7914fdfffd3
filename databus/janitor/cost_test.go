package janitor_test

import (
	"os"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
	_ "github.com/claimbus/claimbus/blobstore/s3store"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/layout"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func sized(small, full int) int {
	if os.Getenv("CLAIMBUS_TEST_FULL") == "1" {
		return full
	}
	return small
}

func TestCostFollowsWhatExpired(t *testing.T) {
	callsWith := func(live int) int64 {
		f, now := newFixture(t), time.Now()
		f.mark("a", now)
		for id := range 1000 {
			f.blob(folder, id)
		}
		for id := range live {
			f.blob(layout.NewFolder(orders, now.Add(-time.Duration(id%336)*time.Hour), databus.DefaultRetention), id)
		}
		var calls atomic.Int64
		report := fixtureOn(t, f.spy(func(string, string) error { calls.Add(1); return nil })).sweep(janitor.Config{})
		f.equal("deleted", report.Deleted.Blobs.Count, int64(1000))
		t.Logf("%d live blobs and 1,000 expired: %d store calls", live, calls.Load())
		return calls.Load()
	}
	if few, many := callsWith(1000), callsWith(sized(10_000, 1_000_000)); many != few {
		t.Errorf("a sweep made %d store calls with few live blobs, and %d with many", few, many)
	}
}

// BenchmarkDeleteOnMinIO compares a sweep with a loop of single deletes that is
// given its keys. Run it with -benchtime 1x.
func BenchmarkDeleteOnMinIO(b *testing.B) {
	server := testsvc.MinIO(b)
	server.Setenv(b)
	blobs := sized(2000, 100_000)
	timed := func(remove func(fixture)) time.Duration {
		store, err := blobstore.Open(b.Context(), server.StoreURL(b))
		if err != nil {
			b.Fatal(err)
		}
		defer store.Close()
		f := fixtureOn(b, store)
		var puts errgroup.Group
		puts.SetLimit(16)
		for id := range blobs {
			puts.Go(func() error { return store.PutBytes(b.Context(), blobKey(folder, id), []byte("0123456789")) })
		}
		f.must(puts.Wait())
		began := time.Now()
		remove(f)
		took := time.Since(began)
		for entry, err := range store.Walk(b.Context(), layout.BlobRoot) {
			b.Fatalf("%s is left (%v)", entry.Key, err)
		}
		return took
	}
	var sweep, loop time.Duration
	for b.Loop() {
		sweep = timed(func(f fixture) { f.sweep(janitor.Config{}) })
		loop = timed(func(f fixture) {
			for id := range blobs {
				f.must(f.store.Delete(b.Context(), blobKey(folder, id)))
			}
		})
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(blobs)/sweep.Seconds(), "sweep-blobs/s")
	b.ReportMetric(float64(blobs)/loop.Seconds(), "loop-blobs/s")
	b.ReportMetric(loop.Seconds()/sweep.Seconds(), "times-as-fast")
}
