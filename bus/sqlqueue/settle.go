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
	"github.com/claimbus/claimbus/internal/sqldb"
)

// closeTimeout is how long Close tries to hand messages back.
const closeTimeout = 2 * time.Second

func (r *receiver) Settle(ctx context.Context, op transport.Op, ds []*transport.Delivery, errs []error) {
	t, receipts := r.transport, receiptsOf(ds)
	switch op {
	case transport.Ack:
		r.settle(ctx, receipts, errs, t.ack)
	case transport.Release:
		r.settle(ctx, receipts, errs, t.release)
	case transport.Extend:
		r.settle(ctx, receipts, errs, t.extension(t.config.Lease))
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

// settlement changes the messages that still have a delivery count, and returns
// those that it is sure of.
type settlement func(ctx context.Context, ids []int64, deliveries int64) (matched []int64, err error)

// settle applies a settlement once for each delivery count among the receipts.
// Most batches have one, and matching pairs would cost the database a third more.
func (r *receiver) settle(ctx context.Context, receipts []receipt, errs []error, apply settlement) {
	byCount := map[int64][]int64{}
	for _, given := range receipts {
		byCount[given.deliveries] = append(byCount[given.deliveries], given.id)
	}
	for count, ids := range byCount {
		matched, err := apply(ctx, ids, count)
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

// ack only counts what it deletes, which is a quarter faster than naming it. So
// if one lease was lost it is sure of none, though it has deleted the others.
func (t *Transport) ack(ctx context.Context, ids []int64, deliveries int64) (matched []int64, err error) {
	err = t.inTurn(ctx, func() error {
		deleted, err := sqldb.Changed(t.prepared.ExecContext(ctx, t.dialect.ack, t.dialect.array(ids), deliveries))
		if deleted == int64(len(ids)) {
			matched = ids
		}
		return err
	})
	return matched, err
}

func (t *Transport) release(ctx context.Context, ids []int64, deliveries int64) ([]int64, error) {
	defer t.wake(anyQueue)
	return t.move(ctx, t.dialect.release, t.dialect.array(ids), deliveries)
}

func (t *Transport) extension(by time.Duration) settlement {
	return func(ctx context.Context, ids []int64, deliveries int64) ([]int64, error) {
		return t.move(ctx, t.dialect.extend, t.dialect.array(ids), deliveries, milliseconds(by))
	}
}

func (t *Transport) move(ctx context.Context, query string, args ...any) (moved []int64, err error) {
	err = t.change(ctx, query, args, func(rows *sql.Rows) error {
		moved = append(moved, 0)
		return rows.Scan(&moved[len(moved)-1])
	})
	return moved, err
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
		r.settle(ctx, receipts, make([]error, len(receipts)), r.transport.release)
	}
}
