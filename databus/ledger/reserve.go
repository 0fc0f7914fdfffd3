package ledger

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"

	"github.com/claimbus/claimbus/blobstore"
)

// Blobs go only once marks and holds are written, so a store that is full of
// blobs would stay full. The reserve is an object that takes up room for them.
const (
	reserveKey      = markRoot + "/reserve"
	reserveSize     = 256 << 10
	smallestReserve = 4 << 10
)

// ensureReserve is best effort: a store that has no room for it works without.
func (l *Ledger) ensureReserve(ctx context.Context) {
	if found, err := l.exists(ctx, reserveKey); err == nil && !found {
		l.fillReserve(ctx)
	}
}

// fillReserve writes as much of the reserve as fits.
func (l *Ledger) fillReserve(ctx context.Context) {
	filler := make([]byte, reserveSize)
	_, _ = rand.Read(filler) // so that no file system compresses it
	for size := len(filler); size >= smallestReserve; size = size * 3 / 4 {
		// Through the driver, since senders would take the room during the store's retries.
		err := l.store.Driver().Put(ctx, reserveKey, bytes.NewReader(filler[:size]), int64(size))
		if !mayBeFull(ctx, err) {
			return
		}
	}
}

// putSmall writes an object that lets blobs go, even if the store is full.
func (l *Ledger) putSmall(ctx context.Context, key string, data []byte) error {
	err := l.store.PutBytes(ctx, key, data)
	if !mayBeFull(ctx, err) || !l.usingReserve.CompareAndSwap(false, true) {
		return err
	}
	defer l.usingReserve.Store(false)
	if l.store.Delete(ctx, reserveKey) != nil {
		return err
	}
	defer l.fillReserve(ctx)
	return l.store.PutBytes(ctx, key, data)
}

// mayBeFull is a guess, because stores do not tell a lack of room from an outage.
func mayBeFull(ctx context.Context, err error) bool {
	return err != nil && ctx.Err() == nil && !errors.Is(err, blobstore.ErrDenied)
}
