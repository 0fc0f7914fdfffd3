package bus

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/bus/internal/budget"
)

const (
	// laterShare is the part of MaxBytesInFlight for blobs that are stored after
	// SendAsync has returned. It is small, since Close must have time to store them.
	laterShare = 8
	// laterAtOnce is how many of one message's blobs are stored at once.
	laterAtOnce = 8
)

// laterBlobs are the blobs of an asynchronous send that are stored after its
// caller has gone on. Their memory is a loan. When there is none to be had, the
// caller waits for the store as in Send: that is the back-pressure, and it cannot
// deadlock with a group's order.
type laterBlobs struct {
	mu     sync.Mutex
	memory budget.Loan
	blobs  []laterBlob
}

type laterBlob struct {
	key  string
	data []byte
}

// take is a databus.Target's PutLater.
func (l *laterBlobs) take(key string, data []byte) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.reserve(len(data)) {
		return false
	}
	l.blobs = append(l.blobs, laterBlob{key, bytes.Clone(data)})
	return true
}

func (l *laterBlobs) reserve(size int) bool { return l.memory.TryGrow(l.memory.Bytes() + int64(size)) }

// store stores the blobs, if there are any, unless the bus closes first.
func (l *laterBlobs) store(ctx context.Context, b *Bus) error {
	if l == nil || len(l.blobs) == 0 {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(b.life, cancel)()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(laterAtOnce)
	for _, blob := range l.blobs {
		group.Go(func() error { return b.config.Store.PutImmutable(ctx, blob.key, blob.data) })
	}
	err := group.Wait()
	l.blobs = nil
	switch {
	case b.life.Err() != nil:
		return fmt.Errorf("not sent: %w", ErrClosed)
	case errors.Is(err, context.DeadlineExceeded):
		return Unavailable(err)
	}
	return err
}
