package bus_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
)

const roundTrip = 20 * time.Millisecond

// farStore makes each put and get of a blob wait, and counts those under way.
type farStore struct {
	blobstore.Driver
	delay      hook[func(call int64) time.Duration] // the default is roundTrip
	calls      atomic.Int64
	underWay   atomic.Int64
	mostAtOnce atomic.Int64
}

// far moves the world's store away. It comes before any bus is opened.
func (w *world) far() *farStore {
	s := &farStore{Driver: w.disk}
	w.store = blobstore.New(s)
	return s
}

func (s *farStore) travel(ctx context.Context, key string) error {
	if !strings.HasPrefix(key, "blobs/") {
		return nil
	}
	now := s.underWay.Add(1)
	defer s.underWay.Add(-1)
	for most := s.mostAtOnce.Load(); now > most && !s.mostAtOnce.CompareAndSwap(most, now); {
		most = s.mostAtOnce.Load()
	}
	call, delay := s.calls.Add(1), roundTrip
	if chosen := s.delay.Load(); chosen != nil {
		delay = (*chosen)(call)
	}
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *farStore) Put(ctx context.Context, key string, r io.Reader, size int64) error {
	if err := s.travel(ctx, key); err != nil {
		return err
	}
	return s.Driver.Put(ctx, key, r, size)
}

func (s *farStore) Get(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	if err := s.travel(ctx, key); err != nil {
		return nil, err
	}
	return s.Driver.Get(ctx, key, offset)
}

func (s *farStore) takes(d time.Duration) { s.delay.set(func(int64) time.Duration { return d }) }

func (s *farStore) resetCounts() {
	s.calls.Store(0)
	s.mostAtOnce.Store(0)
}

func farWithAndWithoutMiddleware(t *testing.T, config bus.Config, test func(*world, *farStore, *bus.Bus)) {
	passThrough := func(next bus.SendFunc) bus.SendFunc { return next }
	for _, config.SendMiddleware = range [][]bus.SendMiddleware{nil, {passThrough}} {
		simply(t, func(w *world) {
			store := w.far()
			test(w, store, w.open(config))
		})
	}
}

func atMost[T int64 | time.Duration](w *world, what string, got, most T) {
	w.Helper()
	if got > most {
		w.Fatalf("%s: got %v, want at most %v", what, got, most)
	}
}

func checkThumb(w *world) func(context.Context, *bus.Message[Scan]) error {
	return func(_ context.Context, m *bus.Message[Scan]) error {
		if !bytes.Equal(m.Body.Thumb, large(m.Body.N).Thumb) {
			w.Errorf("message %d has the wrong bytes", m.Body.N)
		}
		return nil
	}
}

func TestSendAsyncUploadsSideBySideFromAReusedValue(t *testing.T) {
	farWithAndWithoutMiddleware(t, bus.Config{}, func(w *world, store *farStore, b *bus.Bus) {
		const count = 200
		began, reused := time.Now(), large(0)
		request, end := context.WithCancel(ctx)
		var last *bus.Pending
		for n := range count {
			reused.N = n
			copy(reused.Thumb, large(n).Thumb)
			last = b.SendAsync(request, "work", &reused)
			clear(reused.Thumb)
		}
		end()
		_, err := last.Wait(ctx)
		w.must(err)
		atMost(w, "time", time.Since(began), count*roundTrip/10)
		atMost(w, "uploads at once, with the caller's own", store.mostAtOnce.Load(), 64+1)

		handled := serve(w, b, bus.EndpointConfig{}, checkThumb(w))
		w.after(time.Minute)
		equal(w, "handled", len(handled.all()), count)
		w.must(b.Close())
	})
}

func TestSendAsyncHasDoneWithFilesAndReadersWhenItReturns(t *testing.T) {
	farWithAndWithoutMiddleware(t, bus.Config{}, func(w *world, _ *farStore, b *bus.Bus) {
		path, data := filepath.Join(w.TempDir(), "file"), noise(1, 100_000)
		w.must(os.WriteFile(path, data, 0o600))
		began := time.Now()
		b.SendAsync(ctx, "work", Scan{Image: databus.FromFile(path)})
		equal(w, "wait for a small file", time.Since(began), 0)
		w.must(os.Remove(path))
		once := Scan{Image: databus.FromReader(bytes.NewReader(data))}
		b.SendAsync(ctx, "work", once)
		b.SendAsync(ctx, "work", once) // a copy of what the first stored

		handled := serve(w, b, bus.EndpointConfig{}, func(ctx context.Context, m *bus.Message[Scan]) error {
			r, err := m.Body.Image.Open(ctx)
			if err != nil {
				return err
			}
			if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, data) {
				w.Errorf("read %d bytes: %v", len(got), err)
			}
			return nil
		})
		w.after(time.Hour)
		equal(w, "handled", len(handled.all()), 3)
		w.must(b.Close())
	})
}

func TestSendAsyncWaitsOnceItsShareOfMemoryIsUsed(t *testing.T) {
	const budget = 4 << 20
	farWithAndWithoutMiddleware(t, bus.Config{MaxBytesInFlight: budget}, func(w *world, store *farStore, b *bus.Bus) {
		for n := range 50 {
			b.SendAsync(ctx, "work", large(n))
		}
		w.must(b.Close())
		equal(w, "uploads at once, with the caller's own", store.mostAtOnce.Load(), budget/8/100_000+1)
		equal(w, "messages", w.ready(), 50)
	})
}

func TestSendAsyncLeavesNoMoreForLaterThanASlowLinkCarries(t *testing.T) {
	farWithAndWithoutMiddleware(t, bus.Config{}, func(w *world, store *farStore, b *bus.Bus) {
		// Each blob takes the link for 0.8 s, so that 64 would outlast ShutdownTimeout.
		store.delay.set(func(int64) time.Duration {
			time.Sleep(time.Millisecond) // for those that start with it
			return time.Duration(store.underWay.Load()) * 800 * time.Millisecond
		})
		for n := range 64 {
			b.SendAsync(ctx, "work", large(n))
		}
		w.must(b.Close())
		equal(w, "messages", w.ready(), 64)
		atMost(w, "uploads at once", store.mostAtOnce.Load(), 16)
	})
}

func TestAGroupKeepsItsOrderWhileUploadsOvertakeEachOther(t *testing.T) {
	for _, budget := range []int64{0, 2 << 20} {
		farWithAndWithoutMiddleware(t, bus.Config{MaxBytesInFlight: budget}, func(w *world, store *farStore, b *bus.Bus) {
			store.delay.set(func(call int64) time.Duration { return time.Duration(7-call%7) * roundTrip })
			var want []int
			began := time.Now()
			for n := range 150 {
				body := large(n)
				if n%3 == 1 {
					body.Thumb = nil
				}
				b.SendAsync(ctx, "work", body, bus.WithGroup("one"))
				want = append(want, n)
				if n == 12 && budget == 0 {
					equal(w, "wait for earlier uploads", time.Since(began), 0)
				}
			}
			handled := serve[Scan](w, b, bus.EndpointConfig{Concurrency: 1}, nil)
			w.after(time.Minute)
			var got []int
			for _, call := range handled.all() {
				got = append(got, call.Body.N)
			}
			if !slices.Equal(got, want) {
				w.Fatal(got)
			}
		})
	}
}

func TestAnUploadThatFailsAfterSendAsyncReturnedIsReported(t *testing.T) {
	farWithAndWithoutMiddleware(t, bus.Config{}, func(w *world, _ *farStore, b *bus.Bus) {
		w.send(b, large(0))
		w.disk.fault.set(func(string) error { return blobstore.ErrDenied })
		waited := b.SendAsync(ctx, "work", large(1), bus.WithGroup("one"))
		behind := b.SendAsync(ctx, "work", Note{}, bus.WithGroup("one"))
		if id, err := waited.Wait(ctx); !errors.Is(err, bus.ErrDenied) || errors.Is(err, bus.ErrOutcomeUnknown) || id == "" {
			w.Fatal(id, err)
		}
		_, err := behind.Wait(ctx)
		w.must(err)

		b.SendAsync(ctx, "work", large(2))
		if err := b.Close(); !errors.Is(err, bus.ErrDenied) || !strings.Contains(err.Error(), "an asynchronous send failed") {
			w.Fatal(err)
		}
		equal(w, "messages", w.ready(), 2)
		equal(w, "failed", b.Stats().SendErrors, 2)
		equal(w, "claimed", b.Stats().Claimed, 1)
	})
}

func TestCloseEndsAnUploadThatOutlastsItsTimeout(t *testing.T) {
	farWithAndWithoutMiddleware(t, bus.Config{}, func(w *world, store *farStore, b *bus.Bus) {
		store.takes(time.Hour)
		began := time.Now()
		pending := b.SendAsync(ctx, "work", large(1))
		if err := b.Close(); err == nil || !strings.Contains(err.Error(), "unfinished") {
			w.Fatal(err)
		}
		if _, err := pending.Wait(ctx); !errors.Is(err, bus.ErrClosed) {
			w.Fatal(err)
		}
		atMost(w, "time", time.Since(began), time.Minute)
	})
}

// lateStore repeats slow puts, and carries one out although its client has hung up.
type lateStore struct {
	blobstore.Driver
	late atomic.Bool // the next put of a blob is
}

func (*lateStore) Hedges() (gets, puts bool) { return true, true }

func (s *lateStore) Put(ctx context.Context, key string, r io.Reader, size int64) error {
	if !strings.HasPrefix(key, "blobs/") || !s.late.Swap(false) {
		return s.Driver.Put(ctx, key, r, size)
	}
	data, _ := io.ReadAll(r)
	time.AfterFunc(20*time.Second, func() { _ = s.Driver.Put(context.Background(), key, bytes.NewReader(data), size) })
	<-ctx.Done()
	return ctx.Err()
}

func TestALatePutDoesNotBringBackAnErasedBlob(t *testing.T) {
	simply(t, func(w *world) {
		store := &lateStore{Driver: w.disk}
		w.store = blobstore.New(store)
		b := w.open(bus.Config{})
		for n := range 40 {
			w.send(b, large(n))
		}
		store.late.Store(true)
		began := time.Now()
		id := w.send(b, large(0))
		atMost(w, "time to send", time.Since(began), time.Second)

		plan, err := janitor.PlanErase(ctx, w.store, janitor.Selection{IDs: []string{id}})
		w.must(err)
		_, err = janitor.Erase(ctx, w.store, plan, janitor.EraseOptions{})
		w.must(err)
		w.after(time.Minute)
		equal(w, "blobs", len(w.keys("blobs")), 40)
	})
}
