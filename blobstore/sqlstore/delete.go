package sqlstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"github.com/claimbus/claimbus/blobstore/internal/parts"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// SQLite reads what it deletes, so these bound how long it holds the write lock.
const (
	deleteBatch = 256 // blobs
	sweepBatch  = 64  // chunks
)

func (d *driver) Delete(ctx context.Context, keys []string, errs []error) {
	parts.DeleteInBatches(keys, errs, deleteBatch, func(keys []string, _ []error) error {
		list, err := json.Marshal(keys)
		if err == nil {
			_, err = d.exec(ctx, d.queries.deleteBlobs, string(list))
		}
		return err
	})
	_ = d.sweep(ctx) // the keys are gone either way, and AbortUploads reports a lasting failure
}

func (d *driver) AbortUploads(ctx context.Context, idleSince time.Time, dryRun bool) (int, error) {
	if dryRun {
		var count int
		err := d.scan(ctx, d.queries.countIdle, []any{idleSince.UnixMilli()}, &count)
		return count, err
	}
	count, err := d.exec(ctx, d.queries.discardIdle, idleSince.UnixMilli())
	if err != nil {
		return 0, err
	}
	return int(count), d.sweep(ctx)
}

// sweep deletes the chunks that have been discarded.
func (d *driver) sweep(ctx context.Context) error {
	for {
		var id int64
		err := d.scan(ctx, d.queries.nextDiscarded, nil, &id)
		if errors.Is(err, sql.ErrNoRows) {
			return nil
		}
		if err != nil {
			return err
		}
		err = d.write(ctx, func(ctx context.Context) error {
			return d.db.Transact(ctx, sqldb.Tidies, func(tx sqldb.Querier) error {
				if _, err := tx.ExecContext(ctx, d.queries.deleteChunks, id, sweepBatch); err != nil {
					return err
				}
				_, err := tx.ExecContext(ctx, d.queries.forget, id)
				return err
			})
		})
		if err != nil {
			return err
		}
	}
}
