package queuetable

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// Senders know nothing of order. An ordered reader sorts each message that has a
// group, once, from the front of the queue into its group's line.
//
// A line is a time between 1970 and 1988, picked by a hash of the group. Its
// messages have that visible_at, so the index of due messages also leads to the
// first of a line, and a line that is blocked is in nobody's way. To a reader that
// keeps no order they are simply ready, so none is ever stranded or uncounted.
//
// A row of @lines is a line's lock. A reader takes it with a run of the line's
// first messages, and frees it when all of those are settled. They stay in the
// line meanwhile, so a crash or a release leaves them in order.
//
// order_pace.go and order_shortcut.go say what changes where handlers are quick.
//
// Three things must stay true:
//
//   - A line that has a message has a row in @lines.
//   - The readers of a queue sort and lock in turn, each in one transaction. A row
//     goes out of turn only while no pass is sorting into its line; see dropEmpty.
//   - No message is sorted before an earlier one of its group. So a search of the
//     front has no floor, and skips no locked row.

const (
	// Lines, in Unix milliseconds. They lie above the time of a released message,
	// and take as many bytes in SQLite as a time of today.
	firstLine = 1 << 33
	lineCount = 1 << 39
	afterLine = firstLine + lineCount

	// maxRun is the most messages of one group that a reader holds.
	maxRun = 32
)

// OrderedReader is [Table.Reader] for a reader that keeps each group's order. It
// suits a caller who takes more while earlier deliveries are still being handled.
func (t *Table) OrderedReader(queue string) *Reader {
	r := t.batchOrderedReader(queue)
	r.pacer = newPacer()
	return r
}

// batchOrderedReader puts as many groups in each batch as it can.
func (t *Table) batchOrderedReader(queue string) *Reader {
	r := t.Reader(queue)
	r.ordered = true
	return r
}

// PrepareOrder creates what order needs if that is missing, and otherwise only reads.
func (t *Table) PrepareOrder(ctx context.Context) error {
	return t.order.schema.Migrate(ctx, t.db.Pool)
}

// CheckOrder is PrepareOrder that creates nothing. Its error may match sqldb.ErrNoSchema.
func (t *Table) CheckOrder(ctx context.Context) error {
	return sqldb.Classify(ctx, t.db.Read(ctx, func(q sqldb.Querier) error { return t.order.schema.Check(ctx, q) }))
}

// OrderScript is the SQL that does what PrepareOrder does.
func (t *Table) OrderScript() string { return t.order.schema.Script() }

// OrderResource is what PrepareOrder adds to [Table.Topology].
func (t *Table) OrderResource() transport.Resource {
	return transport.Resource{Kind: "schema", Name: t.order.schema.Component, Settings: map[string]string{"sql": t.OrderScript()}}
}

// removeLocks is only tidiness: a lock with no messages holds up nothing for
// longer than a lease. So it is no error if there is no table, or no grant.
func (t *Table) removeLocks(ctx context.Context, queue string) error {
	err := t.CheckOrder(ctx)
	if err == nil {
		err = t.transact(ctx, statement{"DELETE FROM @lines WHERE queue = $1", []any{queue}})
	}
	if errors.Is(err, sqldb.ErrNoSchema) || errors.Is(err, transport.ErrDenied) {
		return nil
	}
	return err
}

// leaseInOrder sorts until it has something to deliver, or nothing is left to sort.
func (r *Reader) leaseInOrder(ctx, wanted context.Context, limit int) ([]*transport.Delivery, error) {
	for toSort := 0; ; toSort = min(max(4*toSort, limit), maxSort) {
		if r.passedOver {
			r.pacer.awaitEnd(wanted)
		}
		p, err := r.pass(ctx, limit, toSort)
		if err != nil {
			r.front = front{}
			r.passedOver = false
			return nil, err
		}
		r.front = p.front
		r.overtakenAt = p.overtakenAt
		r.passedOver = p.passedOver
		if r.pacer != nil {
			r.pacer.begin(p.runs)
		}
		if len(p.deliveries) > 0 || !r.More() || wanted.Err() != nil {
			return p.deliveries, nil
		}
	}
}

func (r *Reader) pass(ctx context.Context, limit, toSort int) (*pass, error) {
	p, err := r.takeShortcut(ctx, limit)
	if p != nil || err != nil {
		return p, err
	}
	r.passedAt = time.Now()
	err = r.table.db.Transact(ctx, sqldb.Tidies, func(q sqldb.Querier) error {
		p = newPass(r, q, limit)
		return p.run(ctx, toSort)
	})
	return p, err
}

// More reports whether the last Take left messages that are still to be sorted.
func (r *Reader) More() bool { return len(r.front.messages) > 0 || r.front.cut }

// NextDue is [Table.NextDue] for what r may take.
func (r *Reader) NextDue(ctx context.Context) (time.Duration, error) {
	due, err := r.table.NextDue(ctx, r.queue)
	if err != nil || !r.ordered {
		return due, err
	}
	return r.table.nextDue(ctx, r.table.order.due, r.queue)
}

// Blocked reports whether all that is ready waits in lines that are locked or
// postponed. It needs no declared queue.
func (r *Reader) Blocked(ctx context.Context) (bool, error) {
	if !r.ordered {
		return false, nil
	}
	due, err := r.table.nextDue(ctx, r.table.order.due, r.queue)
	return due > 0, err
}

// run is the messages of one line that a reader holds.
type run struct {
	line   int64
	holder int64 // random; the lock is this run's while it has the number

	// Guarded by the reader's mu.
	unsettled int
	delay     time.Duration // for which the line is to rest afterwards
}

// RunOf is the same for the deliveries of one group, which are to be dealt with
// one after another. It is zero for a delivery that is in no order.
func RunOf(d *transport.Delivery) int64 {
	if run := receiptOf(d).run; run != nil {
		return run.holder
	}
	return 0
}

// lockFor keeps the lines of runs locked for a time from now, or with none frees
// them. A run that has lost its lock gets ErrLeaseLost.
func (t *Table) lockFor(ctx context.Context, runs []*run, d time.Duration) map[*run]error {
	if len(runs) == 0 {
		return nil
	}
	var matched []int64
	lines, holders := t.arraysOf(runs)
	err := t.db.Write(ctx, sqldb.Tidies, func(q sqldb.Querier) (err error) {
		matched, err = sqldb.Column[int64](ctx, q, t.order.relock, lines, holders, milliseconds(d))
		return err
	})
	errs := map[*run]error{}
	for _, run := range runs {
		if err != nil {
			errs[run] = classify(ctx, err)
		} else if !slices.Contains(matched, run.holder) {
			errs[run] = transport.ErrLeaseLost
		}
	}
	return errs
}

// dropEmpty deletes the rows of the runs' lines that have no message left, and
// returns the other runs. That costs half as much as freeing a line, for the next
// pass to find it empty. After an error it returns them all.
//
// It is for PostgreSQL, where it runs beside a pass and so costs the reader no time.
func (t *Table) dropEmpty(ctx context.Context, queue string, runs []*run) []*run {
	var dropped []int64
	lines, holders := t.arraysOf(runs)
	err := t.db.Transact(ctx, sqldb.Tidies, func(q sqldb.Querier) error {
		// Two statements, so that the second sees all that was parked before the first.
		seized, err := sqldb.Column[int64](ctx, q, t.order.seize, queue, lines, holders)
		if err != nil {
			return err
		}
		dropped, err = sqldb.Column[int64](ctx, q, t.order.dropEmpty, queue, t.dialect.array(seized))
		return err
	})
	if err != nil {
		return runs
	}
	return slices.DeleteFunc(slices.Clone(runs), func(r *run) bool { return slices.Contains(dropped, r.line) })
}

// takeTurn waits for the queue's other readers, and keeps them waiting until q ends.
func (t *Table) takeTurn(ctx context.Context, q sqldb.Querier, queue string) error {
	_, err := q.ExecContext(ctx, t.order.takeTurn, t.turnName(queue), milliseconds(t.lease))
	return err
}

func (t *Table) turnName(queue string) string { return t.prefix + queue }

func (t *Table) arraysOf(runs []*run) (lines, holders any) {
	lineList, holderList := make([]int64, len(runs)), make([]int64, len(runs))
	for i, run := range runs {
		lineList[i] = run.line
		holderList[i] = run.holder
	}
	return t.dialect.array(lineList), t.dialect.array(holderList)
}

// maxDated is the most rows that earliestSend reads.
const maxDated = 10_000

// earliestSend reads every row of a queue. It is zero if they are too many.
func (t *Table) earliestSend(ctx context.Context, queue string) (earliest time.Time, err error) {
	query := t.named(fmt.Sprint("SELECT frame FROM @messages WHERE queue = $1 LIMIT ", maxDated))
	var count int
	err = t.db.Read(ctx, func(q sqldb.Querier) error {
		earliest, count = time.Now(), 0
		return sqldb.EachRow(ctx, q, query, []any{queue}, func(rows *sql.Rows) error {
			var frame sql.RawBytes
			err := rows.Scan(&frame)
			if sent := stateOf(frame).Sent; sent.Before(earliest) {
				earliest = sent
			}
			count++
			return err
		})
	})
	if err != nil || count == maxDated {
		return time.Time{}, classify(ctx, err)
	}
	return earliest, nil
}
