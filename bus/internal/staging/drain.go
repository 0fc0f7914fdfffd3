package staging

import (
	"cmp"
	"context"
	"time"

	"github.com/claimbus/claimbus/bus/internal/queuetable"
	"github.com/claimbus/claimbus/bus/transport"
)

const (
	longestTurn = 30 * time.Second
	// A turn looks for more rows this often, and ends after so many looks in vain.
	lookEvery = 10 * time.Millisecond
	maxLooks  = 10

	// Batches overlap, so that neither the database nor the broker waits for the other.
	maxBatches    = 4
	firstBatch    = 16
	maxBatch      = queuetable.MaxBatch
	maxBatchBytes = 2 << 20
)

func (t *Table) checkSchema(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, t.config.Lease)
	defer cancel()
	return t.rows.Check(ctx)
}

// blocked reports whether a turn would find nothing to take. On an error the turn
// meets that too.
func (t *Table) blocked(ctx context.Context, queue string) bool {
	ctx, cancel := context.WithTimeout(ctx, t.config.Lease)
	defer cancel()
	blocked, err := t.rows.Reader(queue).Blocked(ctx)
	return blocked && err == nil
}

func (t *Table) take(ctx context.Context, reader *queuetable.Reader, limit int) ([]*transport.Delivery, error) {
	ctx, cancel := context.WithTimeout(ctx, t.config.Lease)
	defer cancel()
	return reader.Take(ctx, limit)
}

// drain forwards one queue's rows until it is empty, its turn is over, or there
// is trouble, which it returns. After trouble, one row probes first.
func (t *Table) drain(ctx context.Context, queue string, probing bool) (trouble error) {
	if err := t.checkSchema(ctx); err != nil {
		return err
	}
	reader := t.rows.Reader(queue)
	defer reader.HandBack()

	results, running := make(chan error, maxBatches), 0
	collect := func(leave int) {
		for ; running > leave || len(results) > 0; running-- {
			trouble = cmp.Or(trouble, <-results)
		}
	}
	defer collect(0)

	limit := firstBatch
	if probing {
		limit = 1
	}
	looks, end := 0, time.Now().Add(longestTurn)
	for trouble == nil && looks < maxLooks && time.Now().Before(end) {
		ds, err := t.take(ctx, reader, limit)
		if err != nil {
			return err
		}
		short := len(ds) < limit
		looks++
		if len(ds) > 0 {
			looks = 0
			limit = nextLimit(limit, ds)
			running++
			b := &batch{Table: t, reader: reader, leased: ds, probe: probing}
			go func() { results <- b.run(ctx) }()
		}
		if probing {
			// Once the probe is through, the next turn starts afresh.
			return nil
		}
		if short {
			select {
			case <-time.After(lookEvery):
			case result := <-results: // which may have freed groups
				running--
				trouble = result
			case <-ctx.Done():
				return nil
			}
		}
		collect(maxBatches - 1)
	}
	return trouble
}

// nextLimit grows batches while their rows are small.
func nextLimit(limit int, ds []*transport.Delivery) int {
	bytes := 1
	for _, d := range ds {
		bytes += len(d.Body)
	}
	return max(min(4*limit, maxBatch, maxBatchBytes*len(ds)/bytes), 1)
}
