package sqlqueue

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

// closeTimeout is how long Close tries to hand messages back.
const closeTimeout = 2 * time.Second

func (r *receiver) Settle(ctx context.Context, op transport.Op, ds []*transport.Delivery, errs []error) {
	t, receipts := r.transport, receiptsOf(ds)
	switch op {
	case transport.Ack:
		r.settle(ctx, receipts, errs, t.dialect.ack)
	case transport.Release:
		r.release(ctx, receipts, errs)
	case transport.Extend:
		r.settle(ctx, receipts, errs, t.dialect.extend, milliseconds(t.config.Lease))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, given := range receipts {
		if errs[i] == nil && op != transport.Extend || errors.Is(errs[i], transport.ErrLeaseLost) {
			delete(r.held, given)
		}
	}
}

func receiptsOf(ds []*transport.Delivery) []receipt {
	receipts := make([]receipt, len(ds))
	for i, d := range ds {
		receipts[i] = receiptOf(d)
	}
	return receipts
}

func (r *receiver) release(ctx context.Context, receipts []receipt, errs []error) {
	r.settle(ctx, receipts, errs, r.transport.dialect.release)
	r.transport.wake(anyQueue)
}

// settle runs a statement once for each delivery count among the receipts. Most
// batches have one, and matching pairs would cost the database a third more.
func (r *receiver) settle(ctx context.Context, receipts []receipt, errs []error, query string, more ...any) {
	t, byCount := r.transport, map[int64][]int64{}
	for _, given := range receipts {
		byCount[given.deliveries] = append(byCount[given.deliveries], given.id)
	}
	for count, ids := range byCount {
		matched, id := make([]int64, 0, len(ids)), int64(0)
		err := t.change(ctx, query, append([]any{t.dialect.array(ids), count}, more...), func(rows *sql.Rows) error {
			err := rows.Scan(&id)
			matched = append(matched, id)
			return err
		})
		if err == nil && len(matched) == len(ids) {
			continue
		}
		err = explain(ctx, r.queue, err)
		for i, given := range receipts {
			if given.deliveries == count && (err != nil || !slices.Contains(matched, given.id)) {
				errs[i] = cmp.Or(err, transport.ErrLeaseLost)
			}
		}
	}
}

// handBack releases what r holds. If it cannot, the leases end by themselves.
func (r *receiver) handBack() {
	r.mu.Lock()
	held := slices.Collect(maps.Keys(r.held))
	clear(r.held)
	r.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for receipts := range slices.Chunk(held, maxBatch) {
		r.release(ctx, receipts, make([]error, len(receipts)))
	}
}
