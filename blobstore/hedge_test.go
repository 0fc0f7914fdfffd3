package blobstore_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
)

// distant is a store whose calls take time. It reads a put's data as late as it may.
type distant struct {
	blobstore.Driver
	gets, puts bool

	mu                    sync.Mutex
	plan                  func(call int, size int64) (time.Duration, error)
	calls, running, opens int
}

func newDistant(usual time.Duration) (*distant, *blobstore.Store) {
	d := &distant{Driver: memstore.New().Driver(), gets: true, puts: true}
	d.plan = func(int, int64) (time.Duration, error) { return usual, nil }
	return d, blobstore.New(d)
}

func (d *distant) Hedges() (gets, puts bool) { return d.gets, d.puts }

func (d *distant) count(n *int, by int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	*n += by
}

// wait is slow to notice a cancellation, and then succeeds all the same.
func (d *distant) wait(ctx context.Context, size int64) error {
	d.mu.Lock()
	d.calls++
	delay, err := d.plan(d.calls, size)
	d.mu.Unlock()
	select {
	case <-time.After(delay):
	case <-ctx.Done():
		time.Sleep(time.Millisecond)
	}
	return err
}

func (d *distant) Put(ctx context.Context, key string, r io.Reader, size int64) error {
	d.count(&d.running, 1)
	defer d.count(&d.running, -1)
	if err := d.wait(ctx, size); err != nil {
		return err
	}
	return d.Driver.Put(context.WithoutCancel(ctx), key, r, size)
}

func (d *distant) Get(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	if err := d.wait(ctx, 0); err != nil {
		return nil, err
	}
	r, err := d.Driver.Get(context.WithoutCancel(ctx), key, offset)
	if err != nil {
		return nil, err
	}
	d.count(&d.opens, 1)
	return distantBody{r, ctx, d}, nil
}

type distantBody struct {
	io.Reader
	ctx   context.Context
	store *distant
}

func (b distantBody) Read(p []byte) (int, error) {
	if err := b.ctx.Err(); err != nil {
		return 0, err
	}
	return b.Reader.Read(p)
}

func (b distantBody) Close() error {
	b.store.count(&b.store.opens, -1)
	return nil
}

// putAndGet returns how long that took.
func putAndGet(t *testing.T, store *blobstore.Store, n int) time.Duration {
	t.Helper()
	began, key := time.Now(), fmt.Sprint("key", n)
	if err := store.PutImmutable(t.Context(), key, []byte(key)); err != nil {
		t.Fatal(err)
	}
	r, err := store.Get(t.Context(), key)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	if got, err := io.ReadAll(r); err != nil || string(got) != key {
		t.Fatalf("read %q: %v", got, err)
	}
	return time.Since(began)
}

func warmUp(t *testing.T, d *distant, store *blobstore.Store) {
	for n := range 100 {
		putAndGet(t, store, n)
	}
	d.calls = 0
}

func TestSlowCallsAreRepeatedAtTheStoresOwnPace(t *testing.T) {
	for _, usual := range []time.Duration{5 * time.Millisecond, 20 * time.Millisecond, time.Second} {
		synctest.Test(t, func(t *testing.T) {
			d, store := newDistant(usual)
			warmUp(t, d, store)
			random := rand.New(rand.NewPCG(1, 2))
			d.plan = func(call int, _ int64) (time.Duration, error) {
				if call%101 == 0 {
					return 50 * usual, nil
				}
				return usual + time.Duration(random.Int64N(int64(usual/2))), nil
			}
			for n := range 1000 {
				if took := putAndGet(t, store, n); took > 7*usual {
					t.Fatalf("took %v, where a call takes %v", took, usual)
				}
				if d.running != 0 || d.opens != 0 {
					t.Fatalf("%d puts still run, and %d bodies are open", d.running, d.opens)
				}
			}
			if d.calls > 2000+2000/100 {
				t.Errorf("%d calls", d.calls)
			}
		})
	}
}

func TestAStoreThatIsOftenSlowGetsAtMostATwentiethMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, store := newDistant(0)
		d.plan = func(call int, _ int64) (time.Duration, error) {
			if call%13 == 0 {
				return time.Second, nil
			}
			return time.Millisecond, nil
		}
		for n := range 1000 {
			putAndGet(t, store, n)
		}
		if d.calls < 2050 || d.calls > 2100 {
			t.Errorf("%d calls for 2000", d.calls)
		}
	})
}

func TestALargePutIsNotSlowForTakingLongerThanSmallOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, store := newDistant(0)
		d.plan = func(_ int, size int64) (time.Duration, error) { return time.Duration(size) * time.Microsecond, nil }
		data := make([]byte, 8<<20)
		for n := range 500 {
			size := 1000
			if n%25 == 0 {
				size = []int{1 << 20, len(data)}[n/25%2]
			}
			if err := store.PutImmutable(t.Context(), "key", data[:size]); err != nil {
				t.Fatal(err)
			}
		}
		if d.calls != 500 {
			t.Errorf("%d calls", d.calls)
		}
	})
}

func TestOnlyWhatIsSafeAndAllowedIsRepeated(t *testing.T) {
	put := func(t *testing.T, s *blobstore.Store) error { return s.PutImmutable(t.Context(), "key", nil) }
	putRecord := func(t *testing.T, s *blobstore.Store) error { return s.PutBytes(t.Context(), "key", nil) }
	lookForMissing := func(t *testing.T, s *blobstore.Store) error {
		_, err := s.Exists(t.Context(), "missing", 0)
		return err
	}
	for name, c := range map[string]struct {
		gets, puts bool
		call       func(*testing.T, *blobstore.Store) error
		calls      int
	}{
		"an immutable put":           {true, true, put, 2},
		"a record that may change":   {true, true, putRecord, 1},
		"a put that is not allowed":  {true, false, put, 1},
		"a look for a missing key":   {true, false, lookForMissing, 2},
		"a look that is not allowed": {false, false, lookForMissing, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			d, _ := newDistant(time.Millisecond)
			d.gets, d.puts = c.gets, c.puts
			store := blobstore.New(d)
			warmUp(t, d, store)
			d.plan = func(int, int64) (time.Duration, error) { return time.Second, nil }
			if err := c.call(t, store); err != nil || d.calls != c.calls {
				t.Errorf("%s: %d calls: %v", name, d.calls, err)
			}
		})
	}
}

func TestEitherHalfOfAHedgeMayFail(t *testing.T) {
	for _, c := range []struct {
		first, second error
		want          string
	}{
		{nil, errors.New("second"), "<nil>"},
		{errors.New("first"), nil, "<nil>"},
		{errors.New("first"), errors.New("second"), "first"},
	} {
		for _, secondTakes := range []time.Duration{time.Millisecond, time.Minute} {
			synctest.Test(t, func(t *testing.T) {
				d, store := newDistant(time.Millisecond)
				warmUp(t, d, store)
				d.plan = func(call int, _ int64) (time.Duration, error) {
					if call == 1 {
						return time.Second, c.first
					}
					return secondTakes, c.second
				}
				if err := store.PutImmutable(t.Context(), "key", nil); !strings.HasSuffix(fmt.Sprint(err), c.want) || d.calls != 2 {
					t.Errorf("%+v: %d calls: %v", c, d.calls, err)
				}
			})
		}
	}
}
