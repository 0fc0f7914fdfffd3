package staging

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

const (
	longestTurn = 30 * time.Second
	// A turn looks for more rows this often, and ends after so many looks in vain.
	lookEvery = 10 * time.Millisecond
	maxLooks  = 10

	// Batches overlap, so that neither the database nor the broker waits for the other.
	maxBatches    = 4
	firstBatch    = 16
	maxBatch      = 256
	maxBatchBytes = 2 << 20
)

// source is a receiver of sqlqueue.
type source interface {
	transport.Receiver
	Take(ctx context.Context, limit int) ([]*transport.Delivery, error)
	Postpone(ctx context.Context, ds []*transport.Delivery, delay time.Duration, errs []error)
}

func (t *Table) open(ctx context.Context, queue string) (source, error) {
	ctx, cancel := context.WithTimeout(ctx, t.config.Lease)
	defer cancel()
	if err := t.schema.Check(ctx, t.db); err != nil {
		return nil, err
	}
	receiver, err := t.queues.OpenReceiver(ctx, queue, 0)
	if errors.Is(err, transport.ErrNoRoute) {
		if err = t.queues.Declare(ctx, queue, nil); err == nil {
			receiver, err = t.queues.OpenReceiver(ctx, queue, 0)
		}
	}
	if err != nil {
		return nil, err
	}
	return receiver.(source), nil
}

// drain forwards one queue's rows until it is empty, its turn is over, or there
// is trouble, which it returns. After trouble, one row probes first.
func (t *Table) drain(ctx context.Context, queue string, probing bool) (trouble error) {
	rows, err := t.open(ctx, queue)
	if err != nil {
		return err
	}
	defer rows.Close() // hands back whatever was not settled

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
	for looks, end := 0, time.Now().Add(longestTurn); trouble == nil && looks < maxLooks && time.Now().Before(end); {
		limited, cancel := context.WithTimeout(ctx, t.config.Lease)
		ds, err := rows.Take(limited, limit)
		if cancel(); err != nil {
			return err
		}
		short := len(ds) < limit
		if looks++; len(ds) > 0 {
			b := &batch{Table: t, source: rows, rows: ds, probe: probing}
			looks, limit, running = 0, nextLimit(limit, ds), running+1
			go func() { results <- b.run(ctx) }()
		}
		if probing {
			// Once the probe is through, the next turn starts afresh.
			return nil
		}
		if short && pause.For(ctx, lookEvery) != nil {
			break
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
