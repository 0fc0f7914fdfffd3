package staging

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/ledger"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// An outbox's mark on a destination is a time by which every message sent there
// has left the table, or was rolled back. A row's hold is no older than the row,
// so the janitor spares its blobs for as long as it stays.
//
// Rows that a relay has leased or postponed are still in the table. A delayed
// message leaves at once, with a hold for the hour in which it is due. That
// leaves the rows of open transactions, which no query sees.

// announce shows relays, until tx ends, the hour in which it stored a row with
// blobs. The lock is shared, so nothing waits for it.
func (t *Table) announce(ctx context.Context, tx *sql.Tx) error {
	if t.config.Dialect != sqldb.Postgres {
		return nil
	}
	_, err := tx.ExecContext(ctx, "SELECT pg_advisory_xact_lock_shared($1::int, $2::int)", t.lockClass(), int64(databus.HourOf(time.Now())))
	return err
}

func (t *Table) lockClass() int64 { return int64(xxh3.HashString(t.id) >> 33) }

// committedBy returns a time before which no open transaction stored a row with blobs.
func (t *Table) committedBy(ctx context.Context) (time.Time, error) {
	now := time.Now()
	if t.config.Dialect == sqldb.SQLite {
		// A write waits for the one transaction that can have written.
		_, err := t.db.ExecContext(ctx, t.named("DELETE FROM @identity WHERE id IS NULL"))
		return now, err
	}
	var hour sql.Null[databus.Hour]
	err := t.db.QueryRowContext(ctx, `SELECT min(objid::bigint) FROM pg_locks
		WHERE locktype = 'advisory' AND objsubid = 2 AND classid::bigint = $1`, t.lockClass()).Scan(&hour)
	if start := (hour.V - 1).End(); hour.Valid && start.Before(now) {
		return start, err
	}
	return now, err
}

// MoveMarks tells the janitor how far the outbox has caught up.
func (t *Table) MoveMarks(ctx context.Context) error {
	// From the store, because a send that was rolled back leaves a mark and no row.
	marked, err := t.bus.Ledger().MarkedBy(ctx, t.holder())
	if err != nil || len(marked) == 0 {
		return err
	}
	// In this order, a transaction that commits meanwhile shows in one or the other.
	committed, err := t.committedBy(ctx)
	if err != nil {
		return err
	}
	backlogs, err := t.Backlogs(ctx)
	if err != nil {
		return err
	}
	for _, to := range marked {
		mark := ledger.Mark{Destination: to, Holder: t.holder(), CaughtUp: committed}
		for _, b := range backlogs {
			if b.Destination == to && b.Oldest.Before(mark.CaughtUp) {
				mark.CaughtUp = b.Oldest
			}
		}
		err = errors.Join(err, t.bus.Ledger().SetMark(ctx, mark))
	}
	return err
}

// ForgetMarks deletes the outbox's marks. Call it only while the table is empty
// and no process can send.
func (t *Table) ForgetMarks(ctx context.Context) error {
	marked, err := t.bus.Ledger().MarkedBy(ctx, t.holder())
	for _, to := range marked {
		err = errors.Join(err, t.bus.Ledger().ForgetMark(ctx, to, t.holder()))
	}
	return err
}
