package queuetable

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// handBackTimeout is how long a reader that is done tries to release its messages.
const handBackTimeout = 2 * time.Second

// Settle is [transport.Receiver.Settle].
func (r *Reader) Settle(ctx context.Context, op transport.Op, ds []*transport.Delivery, errs []error) {
	t, receipts := r.table, receiptsOf(ds)
	switch op {
	case transport.Ack:
		t.settle(ctx, receipts, errs, t.ack)
	case transport.Release:
		t.settle(ctx, receipts, errs, t.release)
		r.Rewind()
	case transport.Extend:
		t.settle(ctx, receipts, errs, t.hide(t.lease))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, given := range receipts {
		if errs[i] == nil && op != transport.Extend || errors.Is(errs[i], transport.ErrLeaseLost) {
			delete(r.held, given)
		}
	}
}

// Postpone gives deliveries back, to be offered again after a delay.
func (r *Reader) Postpone(ctx context.Context, ds []*transport.Delivery, delay time.Duration, errs []error) {
	receipts := receiptsOf(ds)
	r.mu.Lock()
	for _, given := range receipts {
		delete(r.held, given)
	}
	r.mu.Unlock()
	r.table.settle(ctx, receipts, errs, r.table.hide(delay))
}

// HandBack releases what r holds, and reports whether that was anything. If it
// cannot, the leases end by themselves.
func (r *Reader) HandBack() bool {
	r.mu.Lock()
	held := slices.Collect(maps.Keys(r.held))
	clear(r.held)
	r.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), handBackTimeout)
	defer cancel()
	for receipts := range slices.Chunk(held, MaxBatch) {
		r.table.settle(ctx, receipts, make([]error, len(receipts)), r.table.release)
	}
	return len(held) > 0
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
type settlement func(ctx context.Context, q sqldb.Querier, ids []int64, deliveries int64) (matched []int64, err error)

// settle applies a settlement once for each delivery count among the receipts.
// Most batches have one, and matching pairs would cost the database a third more.
func (t *Table) settle(ctx context.Context, receipts []receipt, errs []error, apply settlement) {
	byCount := map[int64][]int64{}
	for _, given := range receipts {
		byCount[given.deliveries] = append(byCount[given.deliveries], given.id)
	}
	for count, ids := range byCount {
		var matched []int64
		err := t.db.Write(ctx, sqldb.Tidies, func(q sqldb.Querier) (err error) {
			matched, err = apply(ctx, q, ids, count)
			return err
		})
		if err == nil && len(matched) == len(ids) {
			continue
		}
		err = classify(ctx, err)
		for i, given := range receipts {
			if given.deliveries == count && (err != nil || !slices.Contains(matched, given.id)) {
				errs[i] = cmp.Or(err, transport.ErrLeaseLost)
			}
		}
	}
}

// ack only counts what it deletes, which is a quarter faster than naming it. So
// if one lease was lost it is sure of none, though it has deleted the others.
func (t *Table) ack(ctx context.Context, q sqldb.Querier, ids []int64, deliveries int64) ([]int64, error) {
	deleted, err := sqldb.Changed(q.ExecContext(ctx, t.dialect.ack, t.dialect.array(ids), deliveries))
	if deleted != int64(len(ids)) {
		return nil, err
	}
	return ids, err
}

func (t *Table) release(ctx context.Context, q sqldb.Querier, ids []int64, deliveries int64) ([]int64, error) {
	return sqldb.Column[int64](ctx, q, t.dialect.release, t.dialect.array(ids), deliveries)
}

func (t *Table) hide(d time.Duration) settlement {
	return func(ctx context.Context, q sqldb.Querier, ids []int64, deliveries int64) ([]int64, error) {
		return sqldb.Column[int64](ctx, q, t.dialect.hide, t.dialect.array(ids), deliveries, milliseconds(d))
	}
}
