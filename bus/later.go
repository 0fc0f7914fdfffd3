package bus

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/bus/internal/budget"
)

const (
	// laterShare is the part of MaxBytesInFlight for blobs that are stored after
	// SendAsync has returned.
	laterShare = 8
	// laterAtOnce is how many of one message's blobs are stored at once.
	laterAtOnce = 8
	// firstWindow is how many bytes may be left for later before any put is timed.
	firstWindow = 1 << 20
	// promptPut is the longest that a put takes on a link with room for more.
	promptPut = time.Second
)

// laterWindow keeps the blobs that are left for later to what the link to the
// store carries in a second or two. With more, puts on a slow link would starve
// each other into timeouts, and Close would not have time to finish them.
type laterWindow struct {
	memory *budget.Spare

	mu   sync.Mutex
	size int64
}

func newLaterWindow(memory *budget.Budget) *laterWindow {
	return &laterWindow{memory: memory.Spare(laterShare), size: firstWindow}
}

func (w *laterWindow) allows(load int64) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return load <= w.size
}

// learn grows the window by a prompt blob's size, up to twice the load that it was
// part of. So a busy window doubles with each round trip.
func (w *laterWindow) learn(blob laterBlob, took time.Duration, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if took > promptPut {
		w.size = min(w.size, blob.load/2)
	} else if err == nil {
		w.size = max(w.size, min(w.size+int64(len(blob.data)), 2*blob.load))
	}
}

// laterBlobs are the blobs of an asynchronous send that are stored after its
// caller has gone on. Their memory is a loan. When there is no room for one, the
// caller waits for the store as in Send: that is the back-pressure, and it cannot
// deadlock with a group's order.
type laterBlobs struct {
	bus *Bus

	mu     sync.Mutex
	memory budget.Loan
	blobs  []laterBlob
}

type laterBlob struct {
	key  string
	data []byte
	load int64 // its bytes, and those that were ahead of it
}

// put is a databus.Target's Put.
func (l *laterBlobs) put(ctx context.Context, key string, data []byte) error {
	window := l.bus.later
	blob := laterBlob{key: key, data: data, load: window.memory.Lent() + int64(len(data))}
	if window.allows(blob.load) && l.keep(blob) {
		return nil
	}
	return l.putNow(ctx, blob)
}

func (l *laterBlobs) keep(blob laterBlob) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.reserve(len(blob.data)) {
		return false
	}
	blob.data = bytes.Clone(blob.data)
	l.blobs = append(l.blobs, blob)
	return true
}

func (l *laterBlobs) reserve(size int) bool { return l.memory.TryGrow(l.memory.Bytes() + int64(size)) }

func (l *laterBlobs) putNow(ctx context.Context, blob laterBlob) error {
	began := time.Now()
	err := l.bus.config.Store.PutImmutable(ctx, blob.key, blob.data)
	l.bus.later.learn(blob, time.Since(began), err)
	return err
}

// store stores the blobs, if there are any, unless the bus closes first.
func (l *laterBlobs) store(ctx context.Context) error {
	if l == nil || len(l.blobs) == 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.bus.life, cancel)()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(laterAtOnce)
	for _, blob := range l.blobs {
		group.Go(func() error { return l.putNow(ctx, blob) })
	}
	err := group.Wait()
	l.blobs = nil
	switch {
	case l.bus.life.Err() != nil:
		return fmt.Errorf("not sent: %w", ErrClosed)
	case errors.Is(err, context.DeadlineExceeded):
		return Unavailable(err)
	}
	return err
}
