package sqlqueue

import (
	"context"
	"database/sql"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

// An outbox's relay needs two more things of a receiver than a consumer does.

// Take is Receive without the wait, so it may return nothing.
func (r *receiver) Take(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	ds, err := r.lease(ctx, limit)
	return ds, explain(ctx, r.queue, err)
}

// Postpone gives deliveries back, to be offered again after a delay.
func (r *receiver) Postpone(ctx context.Context, ds []*transport.Delivery, delay time.Duration) error {
	ids, deliveries := make([]int64, len(ds)), make([]int64, len(ds))
	r.mu.Lock()
	for i, d := range ds {
		given := receiptOf(d)
		ids[i], deliveries[i] = given.id, given.deliveries
		delete(r.held, given)
	}
	r.mu.Unlock()
	t := r.transport
	args := []any{t.dialect.array(ids), t.dialect.array(deliveries), milliseconds(delay)}
	return explain(ctx, r.queue, t.change(ctx, t.dialect.extend, args, func(*sql.Rows) error { return nil }))
}
