package inbox

import (
	"context"
	"fmt"
	"time"

	"github.com/claimbus/claimbus/internal/sqldb"
)

const (
	cleanEvery   = time.Minute
	cleanBatch   = 1000
	cleanTimeout = 10 * time.Second
)

func (in *Inbox) deleteExpired(ctx context.Context) (deleted int64, err error) {
	err = in.db.Write(ctx, sqldb.Tidies, func(q sqldb.Querier) (err error) {
		deleted, err = sqldb.Changed(q.ExecContext(ctx, in.table.clean, cleanBatch))
		return err
	})
	if err != nil {
		return 0, err
	}
	return deleted, nil
}

// cleanIfDue deletes one batch of expired records. After a full batch, the next
// message deletes another, so cleaning keeps up with any traffic.
func (in *Inbox) cleanIfDue(ctx context.Context) {
	last, now := in.cleanedAt.Load(), time.Now().UnixNano()
	if time.Duration(now-last).Abs() < cleanEvery || !in.cleanedAt.CompareAndSwap(last, now) {
		return
	}
	limited, cancel := context.WithTimeout(ctx, cleanTimeout)
	defer cancel()
	n, err := in.deleteExpired(limited)
	if err != nil && ctx.Err() == nil {
		in.bus.Logger().Warn("claimbus: cannot delete the inbox's expired records", "error", err)
	}
	if n == cleanBatch {
		in.cleanedAt.Store(0)
	}
}

// Clean deletes the rows whose window has passed, and returns their number. A
// message has up to two. An inbox that handles messages does so by itself.
func (in *Inbox) Clean(ctx context.Context) (deleted int64, err error) {
	for {
		n, err := in.deleteExpired(ctx)
		deleted += n
		if err != nil {
			return deleted, fmt.Errorf("inbox: cleaning: %w", sqldb.Classify(ctx, err))
		}
		if n < cleanBatch {
			return deleted, nil
		}
	}
}
