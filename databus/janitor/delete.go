package janitor

import (
	"context"
	"iter"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/ledger"
)

const (
	batchSize       = 1000 // what S3 deletes in one request
	parallelBatches = 8
)

// bin deletes what is put in it, in batches, while the listing goes on.
type bin struct {
	sweep   *sweep
	batches errgroup.Group
	keys    []string
	bytes   int64

	mu      sync.Mutex
	deleted *Amount
}

func (s *sweep) newBin(deleted *Amount) *bin {
	b := &bin{sweep: s, deleted: deleted}
	b.batches.SetLimit(parallelBatches)
	return b
}

func (b *bin) put(ctx context.Context, entry blobstore.Entry) {
	b.keys = append(b.keys, entry.Key)
	b.bytes += entry.Size
	if len(b.keys) == batchSize {
		b.flush(ctx)
	}
}

func (b *bin) flush(ctx context.Context) {
	keys, bytes := b.keys, b.bytes
	b.keys = nil
	b.bytes = 0
	b.batches.Go(func() error {
		if !b.sweep.DryRun {
			if err := b.sweep.store.Delete(ctx, keys...); err != nil {
				return err
			}
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		b.deleted.add(Amount{int64(len(keys)), bytes})
		return nil
	})
}

// empty returns once every delete has ended, with the first error.
func (b *bin) empty(ctx context.Context) error {
	b.flush(ctx)
	return b.batches.Wait()
}

// deleteIf deletes the listed objects that have expired.
func deleteIf[T any](ctx context.Context, b *bin, listing iter.Seq2[ledger.Listed[T], error], expired func(ledger.Listed[T]) bool) error {
	for object, err := range listing {
		if err != nil {
			_ = b.empty(ctx) // the listing's error says more
			return err
		}
		if expired(object) {
			b.put(ctx, object.Entry)
		}
	}
	return b.empty(ctx)
}
