package sqlqueue

import (
	"context"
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
func (r *receiver) Postpone(ctx context.Context, ds []*transport.Delivery, delay time.Duration, errs []error) {
	receipts := receiptsOf(ds)
	r.mu.Lock()
	for _, given := range receipts {
		delete(r.held, given)
	}
	r.mu.Unlock()
	r.settle(ctx, receipts, errs, r.transport.extension(delay))
}
