package queuetable

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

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
// Three things must stay true:
//
//   - A line that has a message has a row in @lines.
//   - The readers of a queue sort and lock in turn, each in one transaction.
//   - Sorting passes over no message. So it has no floor, and skips no locked row.

const (
	// Lines, in Unix milliseconds. They lie above the time of a released message,
	// and take as many bytes in SQLite as a time of today.
	firstLine = 1 << 33
	lineCount = 1 << 39
	afterLine = firstLine + lineCount

	// maxRun is the most messages of one group that a reader holds.
	maxRun = 32
)

// lineOf returns zero for a message with no group. Groups whose hashes collide
// share a line, which keeps the order of each.
func lineOf(queue string, frame []byte) int64 {
	e, _, _ := transport.Unframe(frame)
	group := e.Headers[transport.GroupHeader]
	if group == "" {
		return 0
	}
	return firstLine + int64(xxh3.HashString(queue+"\x00"+group)%lineCount)
}

// OrderedReader is [Table.Reader] for a reader that keeps each group's order.
func (t *Table) OrderedReader(queue string) *Reader {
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
		var p *pass
		err := r.table.db.Transact(ctx, sqldb.Tidies, func(q sqldb.Querier) error {
			p = newPass(r, q, limit)
			return p.run(ctx, toSort)
		})
		if err != nil {
			return nil, err
		}
		if len(p.deliveries) > 0 || !p.more || wanted.Err() != nil {
			return p.deliveries, nil
		}
	}
}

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
	var lines, holders, matched []int64
	for _, run := range runs {
		lines = append(lines, run.line)
		holders = append(holders, run.holder)
	}
	err := t.db.Write(ctx, sqldb.Tidies, func(q sqldb.Querier) (err error) {
		matched, err = sqldb.Column[int64](ctx, q, t.order.relock, t.dialect.array(lines), t.dialect.array(holders), milliseconds(d))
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
