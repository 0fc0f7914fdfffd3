package ledger

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/claimbus/claimbus/blobstore"
)

// Blobs go only once marks and holds are written, so a store that is full of
// blobs would stay full. The reserve is an object that takes up room for them.
const (
	reserveKey      = markRoot + "/reserve"
	reserveSize     = 256 << 10
	smallestReserve = 4 << 10
	// reserveWait keeps writes from queuing up behind a store that hangs.
	reserveWait = time.Second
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
		if !mayBeFull(ctx, l.putOnce(ctx, reserveKey, filler[:size])) {
			return
		}
	}
}

// putSmall writes an object that lets blobs go, even if the store is full. It
// turns to the reserve before the store's retries, for which an endpoint that is
// stopping has no time.
func (l *Ledger) putSmall(ctx context.Context, key string, data []byte) error {
	if err := blobstore.CheckKey(key); err != nil {
		return err
	}
	err := l.putOnce(ctx, key, data)
	if err == nil || mayBeFull(ctx, err) && l.putInReserve(ctx, key, data) == nil {
		return nil
	}
	return l.store.PutBytes(ctx, key, data)
}

func (l *Ledger) putInReserve(ctx context.Context, key string, data []byte) error {
	brief, cancel := context.WithTimeout(ctx, reserveWait)
	defer cancel()
	if err := l.usingReserve.Acquire(brief, 1); err != nil {
		return err
	}
	defer l.usingReserve.Release(1)
	errs := make([]error, 1)
	l.store.Driver().Delete(ctx, []string{reserveKey}, errs)
	if errs[0] != nil {
		return errs[0]
	}
	defer l.fillReserve(ctx)
	return l.putOnce(ctx, key, data)
}

// putOnce does not retry, since senders would take the room meanwhile.
func (l *Ledger) putOnce(ctx context.Context, key string, data []byte) error {
	return l.store.Driver().Put(ctx, key, bytes.NewReader(data), int64(len(data)))
}

// mayBeFull is a guess, because stores do not tell a lack of room from an outage.
func mayBeFull(ctx context.Context, err error) bool {
	return err != nil && ctx.Err() == nil && !errors.Is(err, blobstore.ErrDenied)
}
