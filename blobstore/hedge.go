package blobstore

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Hedger is a [Driver] on a service where a request that is slow says nothing
// about the next, and where a second request does not hold up the first. The
// [Store] then repeats a slow call beside the first, and takes the earlier answer.
type Hedger interface {
	// Hedges says which calls may be repeated. Puts may not if the service limits
	// how often one key is written.
	Hedges() (gets, puts bool)
}

const (
	// callsPerHedge keeps the repeats within 5% of the calls, so that a store which
	// is slow because it is busy gets little more to do.
	callsPerHedge = 20
	// savedHedges is how many repeats a quiet time can save up for a bad one.
	savedHedges = 10
	// leastHedgeDelay keeps a pause of this process from passing for a slow store.
	leastHedgeDelay = 10 * time.Millisecond
	// largestHedged is the largest put that is repeated. A larger one goes in parts.
	largestHedged = 8 << 20
	// putSettleTime is how long a service is taken to go on with a put after its
	// client has hung up. It is also how long a silent request is waited for.
	putSettleTime = 30 * time.Second
)

// hedging is a Store's memory of how long calls take.
type hedging struct {
	gets, puts bool
	credit     atomic.Int64 // calls that have not been spent on a repeat
	getTimes   latencies    // until the first byte, so for any size
	putTimes   [5]latencies // by size: under 64 KiB, and each four times the last
}

func (h *hedging) putsOf(size int) *latencies { return &h.putTimes[(bits.Len(uint(size>>16))+1)/2] }

func (h *hedging) earn() {
	if h.credit.Load() < savedHedges*callsPerHedge {
		h.credit.Add(1)
	}
}

func (h *hedging) spend() bool {
	for {
		credit := h.credit.Load()
		if credit < callsPerHedge {
			return false
		}
		if h.credit.CompareAndSwap(credit, credit-callsPerHedge) {
			return true
		}
	}
}

// latencies are the times of the last calls of one kind.
type latencies struct {
	mu     sync.Mutex
	recent [64]time.Duration
	count  int
	slow   time.Duration // zero until enough calls are known
}

// add records a call. One is slow that takes twice as long as nine in ten do.
func (l *latencies) add(took time.Duration) {
	const updateEvery = 16
	l.mu.Lock()
	defer l.mu.Unlock()
	l.recent[l.count%len(l.recent)] = took
	l.count++
	if l.count%updateEvery == 0 {
		sorted := slices.Sorted(slices.Values(l.recent[:min(l.count, len(l.recent))]))
		l.slow = max(2*sorted[len(sorted)*9/10], leastHedgeDelay)
	}
}

func (l *latencies) slowAfter() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.slow
}

// attempt is one of the two calls of a hedge. Its result is of use until cancel
// is called.
type attempt[T any] struct {
	result T
	err    error
	cancel context.CancelFunc
}

// answered reports whether the other attempt could say no more.
func (a *attempt[T]) answered() bool { return a.err == nil || errors.Is(a.err, ErrNotFound) }

// hedge makes a call, and makes it again if it is slow. The first answer cancels
// the other attempt, whose result goes to discard if it has one all the same. Both
// have returned when hedge does, so neither can touch the caller's memory later.
func hedge[T any](ctx context.Context, h *hedging, times *latencies, call func(context.Context) (T, error), discard func(T)) *attempt[T] {
	first, second := new(attempt[T]), new(attempt[T])
	firstCtx, cancelFirst := context.WithCancel(ctx)
	secondCtx, cancelSecond := context.WithCancel(ctx)
	first.cancel = cancelFirst
	second.cancel = cancelSecond

	var winner atomic.Pointer[attempt[T]]
	began := time.Now()
	run := func(ctx context.Context, own, other *attempt[T]) {
		own.result, own.err = call(ctx)
		if own.answered() && winner.CompareAndSwap(nil, own) {
			times.add(time.Since(began))
			other.cancel()
		} else if own.err == nil {
			discard(own.result)
		}
	}

	h.earn()
	delay := times.slowAfter()
	if delay == 0 {
		run(firstCtx, first, second)
		cancelSecond()
		return first
	}
	secondDone := make(chan struct{})
	timer := time.AfterFunc(delay, func() {
		defer close(secondDone)
		if secondCtx.Err() == nil && h.spend() {
			run(secondCtx, second, first)
		}
	})
	run(firstCtx, first, second)
	if !timer.Stop() {
		<-secondDone
	}
	if winner.Load() == second {
		return second
	}
	cancelSecond()
	return first
}

// get opens a blob through the driver. The body needs closing.
func (s *Store) get(ctx context.Context, key string, offset int64) (*body, error) {
	get := func(ctx context.Context) (io.ReadCloser, error) { return s.driver.Get(ctx, key, offset) }
	won := new(attempt[io.ReadCloser])
	if s.hedging.gets {
		won = hedge(ctx, &s.hedging, &s.hedging.getTimes, get, func(r io.ReadCloser) { _ = r.Close() })
	} else {
		ctx, won.cancel = context.WithCancel(ctx)
		won.result, won.err = get(ctx)
	}
	if won.err != nil {
		won.cancel()
		return nil, won.err
	}
	return &body{ReadCloser: won.result, cancel: won.cancel}, nil
}

// PutImmutable is [Store.PutBytes] for a key that never gets other content, so
// that a slow put can be repeated beside the first. The one that loses is
// cancelled, but the service may still carry it out: see [Store.UntilSettled].
func (s *Store) PutImmutable(ctx context.Context, key string, data []byte) error {
	if !s.hedging.puts || len(data) > largestHedged {
		return s.PutBytes(ctx, key, data)
	}
	put := func(ctx context.Context) (struct{}, error) {
		return struct{}{}, s.driver.Put(ctx, key, bytes.NewReader(data), int64(len(data)))
	}
	return s.call(ctx, "put", key, func() (again bool, err error) {
		won := hedge(ctx, &s.hedging, s.hedging.putsOf(len(data)), put, func(struct{}) {})
		won.cancel()
		return true, won.err
	})
}

// UntilSettled is how long a listed blob may yet be written once more, by the losing
// half of a [Store.PutImmutable] in any process. Whoever needs the blob to stay
// deleted must wait that long first.
func (s *Store) UntilSettled(blob Entry) time.Duration {
	if !s.hedging.puts || blob.Size > largestHedged {
		return 0
	}
	age := max(time.Since(blob.Modified), 0) // the store's clock may be ahead
	return max(putSettleTime-age, 0)
}
