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

// Settle is [transport.Receiver.Settle]. It reports whether it freed a line.
func (r *Reader) Settle(ctx context.Context, op transport.Op, ds []*transport.Delivery, errs []error) (freed bool) {
	t, receipts := r.table, receiptsOf(ds)
	switch op {
	case transport.Ack:
		t.settle(ctx, receipts, errs, t.ack)
	case transport.Release:
		t.move(ctx, receipts, errs, t.release)
		r.Rewind()
	case transport.Extend:
		t.move(ctx, receipts, errs, t.hide(t.lease))
		reportRuns(receipts, errs, t.lockFor(ctx, runsOf(receipts), t.lease))
	}
	var over []receipt
	for i, given := range receipts {
		if errs[i] == nil && op != transport.Extend || errors.Is(errs[i], transport.ErrLeaseLost) {
			over = append(over, given)
		}
	}
	ended, failures := r.letGo(ctx, over, 0)
	if op == transport.Release { // a lock that stays after an Ack only runs out
		reportRuns(receipts, errs, failures)
	}
	return ended
}

// Postpone gives deliveries back, to be offered again after a delay. The rest of
// a delivery's group waits with it.
func (r *Reader) Postpone(ctx context.Context, ds []*transport.Delivery, delay time.Duration, errs []error) {
	receipts := receiptsOf(ds)
	r.table.move(ctx, receipts, errs, r.table.hide(delay))
	_, failures := r.letGo(ctx, receipts, delay)
	reportRuns(receipts, errs, failures)
}

// HandBack releases what r holds, and reports whether that was anything. If it
// cannot, the leases end by themselves.
func (r *Reader) HandBack() bool {
	r.mu.Lock()
	held := slices.Collect(maps.Keys(r.held))
	r.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), handBackTimeout)
	defer cancel()
	for receipts := range slices.Chunk(held, MaxBatch) {
		r.table.move(ctx, receipts, make([]error, len(receipts)), r.table.release)
		r.letGo(ctx, receipts, 0)
	}
	return len(held) > 0
}

// letGo forgets receipts. Where one was the last of its run, the line is free
// after the longest delay that any of the run was given.
func (r *Reader) letGo(ctx context.Context, receipts []receipt, delay time.Duration) (ended bool, failures map[*run]error) {
	byDelay := map[time.Duration][]*run{}
	r.mu.Lock()
	for _, given := range receipts {
		_, held := r.held[given]
		delete(r.held, given)
		if run := given.run; held && run != nil {
			run.delay = max(run.delay, delay)
			run.unsettled--
			if run.unsettled == 0 {
				byDelay[run.delay] = append(byDelay[run.delay], run)
			}
		}
	}
	r.mu.Unlock()

	failures = map[*run]error{}
	for delay, runs := range byDelay {
		maps.Copy(failures, r.free(ctx, runs, delay))
	}
	return len(byDelay) > 0, failures
}

// free ends runs, whose lines are to rest for a delay.
func (r *Reader) free(ctx context.Context, runs []*run, delay time.Duration) map[*run]error {
	if r.pacer == nil {
		return r.table.lockFor(ctx, runs, delay)
	}
	left := runs
	if delay == 0 && r.table.db.Dialect == sqldb.Postgres && r.pacer.isQuick() { // and so has parked little
		left = r.table.dropEmpty(ctx, r.queue, runs)
	}
	defer r.pacer.end(runs, len(left) > 0)
	return r.table.lockFor(ctx, left, delay)
}

func runsOf(receipts []receipt) []*run {
	runs := map[*run]bool{}
	for _, given := range receipts {
		if given.run != nil {
			runs[given.run] = true
		}
	}
	return slices.Collect(maps.Keys(runs))
}

// reportRuns gives each receipt the error of its run.
func reportRuns(receipts []receipt, errs []error, failures map[*run]error) {
	for i, given := range receipts {
		errs[i] = cmp.Or(errs[i], failures[given.run])
	}
}

// move is settle for a change of visible_at, which leaves out the messages in lines.
func (t *Table) move(ctx context.Context, receipts []receipt, errs []error, apply settlement) {
	var loose []receipt
	var places []int
	for i, given := range receipts {
		if given.run == nil {
			loose = append(loose, given)
			places = append(places, i)
		}
	}
	results := make([]error, len(loose))
	t.settle(ctx, loose, results, apply)
	for i, err := range results {
		errs[places[i]] = err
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
