package queuetable

import (
	"context"
	"database/sql"
	"encoding/json"
	"math"
	"time"

	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// Never is what [Table.NextDue] gives when no message is in sight.
const Never = time.Duration(math.MaxInt64)

// NextDue is how long it is until a queue has a ready message. It may see no
// further than a second ahead.
func (t *Table) NextDue(ctx context.Context, queue string) (time.Duration, error) {
	return t.nextDue(ctx, t.dialect.due, queue)
}

func (t *Table) nextDue(ctx context.Context, query, queue string) (time.Duration, error) {
	var ms sql.NullInt64
	if err := t.scan(ctx, query, []any{queue}, &ms); err != nil || !ms.Valid {
		return Never, err
	}
	return time.Duration(min(max(ms.Int64, 0), time.Hour.Milliseconds())) * time.Millisecond, nil
}

// DueSoon picks, with one statement, the queues that have a ready message, will
// have one within a second, or do not exist.
func (t *Table) DueSoon(ctx context.Context, queues []string) ([]string, error) {
	list, err := json.Marshal(queues)
	if err != nil {
		return nil, err
	}
	return t.names(ctx, t.dialect.dueSoon, string(list))
}

// LastID changes with every message that is stored, and costs the same to read
// however many queues there are. On PostgreSQL it is always zero.
func (t *Table) LastID(ctx context.Context) (id int64, err error) {
	if t.dialect.lastID != "" {
		err = t.scan(ctx, t.dialect.lastID, nil, &id)
	}
	return id, err
}

// Ready counts up to 100,000 of a queue's ready messages, and all that are in lines.
func (t *Table) Ready(ctx context.Context, queue string) (n int, err error) {
	err = t.scan(ctx, t.named(`SELECT (SELECT count(*) FROM (
		SELECT 1 FROM @messages WHERE queue = $1 AND visible_at <= `+t.dialect.now+` LIMIT 100000) AS ready)
		FROM @queues WHERE name = $1`), []any{queue}, &n)
	return n, err
}

// Oldest is [transport.Ager.Oldest].
//
// A row that was never delivered fell due at its visible_at. In the others a
// lease has overwritten that, so their headers tell. They are about as many as
// consumers have in hand. Sorting into lines overwrites it too, and none of those
// rows was stored before the first of them was sent.
func (t *Table) Oldest(ctx context.Context, queue string) (time.Time, error) {
	oldest := time.Now()
	err := t.db.Read(ctx, func(q sqldb.Querier) error {
		return sqldb.EachRow(ctx, q, t.order.oldest, []any{queue}, func(rows *sql.Rows) error {
			var visibleAt sql.NullInt64
			var frame sql.RawBytes
			var inLine bool
			if err := rows.Scan(&visibleAt, &frame, &inLine); err != nil {
				return err
			}
			due := time.UnixMilli(visibleAt.Int64)
			if inLine {
				due = stateOf(frame).Sent
			} else if !visibleAt.Valid {
				due = fellDue(frame)
			}
			if due.Before(oldest) {
				oldest = due
			}
			return nil
		})
	})
	if err != nil {
		return time.Time{}, classify(ctx, err)
	}
	return oldest, nil
}

func fellDue(frame []byte) time.Time {
	state := stateOf(frame)
	if state.Due.After(state.Sent) {
		return state.Due
	}
	return state.Sent
}

// stateOf has zero times for a frame that cannot be read.
func stateOf(frame []byte) wire.State {
	e, _, _ := transport.Unframe(frame)
	return wire.Read(e.Headers)
}

// Searches returns the statements that look for messages, with arguments, so
// that a test can check their plans.
func (t *Table) Searches(queue string) map[string][]any {
	d := t.dialect
	ids, deliveries := d.array([]int64{1, 2, 3}), 1
	return map[string][]any{
		d.lease: {queue, 10, 1000, 0}, d.due: {queue}, d.dueSoon: {`["` + queue + `"]`},
		d.ack: {ids, deliveries}, d.release: {ids, deliveries}, d.hide: {ids, deliveries, 1000},
	}
}
