package bus_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	_ "github.com/claimbus/claimbus/blobstore/filestore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
)

// scale is the unit of these tests' sizes. With CLAIMBUS_TEST_FULL=1 it is a
// mebibyte, so that the budget is the default.
func scale() int {
	if os.Getenv("CLAIMBUS_TEST_FULL") == "1" {
		return 1 << 20
	}
	return 32 << 10
}

// peakHeap runs work, and returns the most that the heap grew by: in all, and
// without garbage. A pause stops the test at a point where the latter is exact.
func peakHeap(work func(pause func())) (all, live int64) {
	read := func(name string) int64 {
		sample := []metrics.Sample{{Name: name}}
		metrics.Read(sample)
		return int64(sample[0].Value.Uint64())
	}
	const inUse, marked = "/memory/classes/heap/objects:bytes", "/gc/heap/live:bytes"
	runtime.GC()
	runtime.GC() // empties the pools
	before := read(marked)

	var sampler sync.WaitGroup
	done := make(chan struct{})
	sampler.Go(func() {
		for {
			all = max(all, read(inUse)-before)
			select {
			case <-done:
				return
			case <-time.After(time.Millisecond):
			}
		}
	})
	collect := func() int64 {
		runtime.GC() // counts what others allocate meanwhile, and what is in pools
		runtime.GC()
		return read(marked) - before
	}
	var mu sync.Mutex
	work(func() {
		mu.Lock()
		defer mu.Unlock()
		if now := collect(); now > live {
			// On a busy machine, others may not have reached their own pause yet.
			live = max(live, min(now, collect()))
		}
	})
	close(done)
	sampler.Wait()
	return all, live
}

// pausingStore calls pause at the start of each put of a blob.
type pausingStore struct {
	blobstore.Driver
	pause hook[func()]
}

func (s *pausingStore) Put(ctx context.Context, key string, r io.Reader, size int64) error {
	if pause := s.pause.Load(); pause != nil && strings.HasPrefix(key, layout.BlobRoot) {
		(*pause)()
	}
	return s.Driver.Put(ctx, key, r, size)
}

// onDisk is a world in real time, whose blobs are not on the heap.
func onDisk(t *testing.T) (*world, *bus.Bus, *pausingStore) {
	w := &world{T: t, broker: &faultyBroker{Transport: memqueue.New(memqueue.Config{})}}
	folder, err := blobstore.Open(ctx, t.TempDir())
	w.must(err)
	store := &pausingStore{Driver: folder.Driver()}
	b, err := bus.Open(ctx, bus.Config{
		Transport: w.broker, Store: blobstore.New(store), MaxBytesInFlight: int64(256 * scale()),
		MaxMessageSize: max(scale(), 128<<10), Logger: slog.New(slog.DiscardHandler),
	})
	w.must(err)
	t.Cleanup(func() { _ = b.Close() })
	return w, b, store
}

func (w *world) checkHeap(all, live int64, mostUnits int) {
	w.Logf("peak heap: %d MiB live, %d MiB with garbage", live>>20, all>>20)
	const fixed = 8 << 20 // compressors and pools
	if most := int64(mostUnits*scale() + fixed); live > most {
		w.Errorf("the live heap grew by %d KiB, and %d KiB is allowed", live>>10, most>>10)
	}
}

func TestLargeMessagesAreRestoredWithinTheBudget(t *testing.T) {
	const count = 8
	sendBlobs := func(w *world, b *bus.Bus) {
		path := filepath.Join(w.TempDir(), "blob")
		w.must(os.WriteFile(path, bytes.Repeat([]byte("0123456789"), 20*scale()), 0o600))
		for range count {
			w.send(b, Scan{Image: databus.FromFile(path)}, bus.WithID(databus.NewID()))
		}
	}
	sendUnderstated := func(w *world, _ *bus.Bus) {
		body := codec.Zstd.Compress(nil, make([]byte, 512*scale()))
		header := fmt.Sprintf("1;digest=%s;size=10;layers=zst:%d", databus.Digest(body), 512*scale())
		for i := range count {
			w.inject(transport.Envelope{ID: fmt.Sprint(i), Body: body, Headers: map[string]string{databus.FormatHeader: header}})
		}
	}
	type Scan struct{ Image []byte }
	for name, c := range map[string]struct {
		send   func(*world, *bus.Bus)
		handle func(ep *bus.Endpoint, seen func(any))
		one    int // what one message takes
	}{
		"Blobs to HandleRaw":         {sendBlobs, handleRaw, 267},
		"Blobs to a map":             {sendBlobs, handleAs[map[string]any], 267},
		"Blobs to a field of bytes":  {sendBlobs, handleAs[Scan], 200},
		"layers larger than is said": {sendUnderstated, handleRaw, 512},
	} {
		t.Run(name, func(t *testing.T) {
			w, b, _ := onDisk(t)
			c.send(w, b)
			all, live := peakHeap(func(pause func()) {
				var left sync.WaitGroup
				left.Add(count)
				ep := b.Endpoint("work", bus.EndpointConfig{})
				c.handle(ep, func(body any) {
					time.Sleep(50 * time.Millisecond) // for any others that may start
					pause()
					runtime.KeepAlive(body)
					left.Done()
				})
				go func() { _ = ep.Run(t.Context()) }()
				left.Wait()
			})
			w.checkHeap(all, live, 256+c.one)
		})
	}
}

func handleRaw(ep *bus.Endpoint, seen func(any)) {
	bus.HandleRaw(ep, func(_ context.Context, m *bus.Message[[]byte]) error {
		seen(m.Body)
		return nil
	})
}

func handleAs[T any](ep *bus.Endpoint, seen func(any)) {
	bus.Handle(ep, func(_ context.Context, m *bus.Message[T]) error {
		seen(m.Body)
		return nil
	})
}

func TestConcurrentSendsAreFittedWithinTheBudget(t *testing.T) {
	w, b, store := onDisk(t)
	var text strings.Builder
	for i := 0; text.Len() < max(7*scale(), 1<<20); i++ {
		fmt.Fprintf(&text, "level=info order=%s status=delivered to the depot\n", databus.Digest(fmt.Append(nil, i)))
	}
	all, live := peakHeap(func(pause func()) {
		store.pause.set(pause)
		var senders sync.WaitGroup
		for range 200 {
			senders.Go(func() {
				if _, err := b.Send(ctx, "work", Note{text.String()}); err != nil {
					t.Error(err)
				}
			})
		}
		senders.Wait()
	})
	w.checkHeap(all, live, 2*256)
}
