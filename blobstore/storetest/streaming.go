package storetest

import (
	"io"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/zeebo/xxh3"
)

const memoryBudget = 128 << 20

func (s suite) streaming(inMemory bool) {
	size := int64(40 << 20)
	if os.Getenv("CLAIMBUS_TEST_FULL") == "1" {
		size = 1 << 30
	}
	growth := peakMemoryGrowth(func() {
		for _, stated := range []int64{size, -1} {
			sent, received := xxh3.New(), xxh3.New()
			s.must(s.store.Put(s.ctx, "large", io.TeeReader(io.LimitReader(noise(int(stated)), size), sent), stated))
			r, err := s.store.Get(s.ctx, "large")
			s.must(err)
			n, err := io.Copy(received, r)
			s.must(err)
			s.must(r.Close())
			if n != size || received.Sum128() != sent.Sum128() {
				s.Fatalf("got back %d bytes that differ from the %d that were put", n, size)
			}
			s.must(s.store.Delete(s.ctx, "large"))
		}
	})
	s.Logf("carried %d MiB; memory grew by at most %d MiB", size>>20, growth>>20)
	if !inMemory && growth >= memoryBudget {
		s.Errorf("memory must grow by less than %d MiB", memoryBudget>>20)
	}
}

// peakMemoryGrowth samples the memory that the Go runtime holds, garbage
// included, while work runs.
func peakMemoryGrowth(work func()) int64 {
	debug.FreeOSMemory()
	before := heldMemory()
	done, peak := make(chan struct{}), make(chan int64, 1)
	go func() {
		ticker := time.NewTicker(2 * time.Millisecond)
		defer ticker.Stop()
		for highest := before; ; highest = max(highest, heldMemory()) {
			select {
			case <-ticker.C:
			case <-done:
				peak <- max(highest, heldMemory())
				return
			}
		}
	}()
	func() {
		defer close(done) // also when work ends the test
		work()
	}()
	return <-peak - before
}

func heldMemory() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}
