// Package ledger keeps, in the blob store, the records that say which blobs are
// still needed and which messages have failed: marks, holds, dead letters and
// counters, and the store's own identity. Other records only inform: signs of
// life, actions and the history. It alone knows their keys and formats.
// No write needs compare-and-swap, so any store will do.
//
// Each record is one small object, whose key says most of what the janitor needs,
// so a pass reads little but listings. A mark is a time before which nothing waits
// in a queue. A hold keeps one hour's blobs while a message is out of the queue's
// sight. A dead letter keeps its own message's blobs. docs/store-layout.md has the
// keys and the rules.
//
// These must stay true:
//   - A record that keeps blobs is written before the one it replaces is deleted.
//   - What a release wrote stays readable, and that release shares the store.
//   - When in doubt, a blob is kept.
package ledger

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/hourly"
)

// Ledger reads and writes the records of one store. It is safe for concurrent use.
type Ledger struct {
	store  *blobstore.Store
	cipher codec.Cipher

	seen         hourly.Map[string, struct{}] // keys that are in the store
	usingReserve *semaphore.Weighted

	preparing *semaphore.Weighted // guards storeID
	storeID   string

	mu   sync.Mutex
	kept map[databus.Folder]*keeper
}

// New returns the ledger in store. A cipher, if not nil, encrypts dead letters
// and counters, whose error texts may quote a payload.
func New(store *blobstore.Store, cipher codec.Cipher) *Ledger {
	return &Ledger{
		store: store, cipher: cipher, kept: map[databus.Folder]*keeper{},
		usingReserve: semaphore.NewWeighted(1), preparing: semaphore.NewWeighted(1),
	}
}

func (l *Ledger) exists(ctx context.Context, key string) (bool, error) {
	stored, err := l.store.Get(ctx, key)
	if errors.Is(err, blobstore.ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	_ = stored.Close()
	return true, nil
}

// Of returns a ledger on the store of a DataBus, with its cipher.
func Of(d *databus.DataBus) *Ledger {
	config := d.Config()
	return New(config.Store, config.Cipher)
}
