package sqlqueue

import (
	"context"
	"database/sql"
	"time"

	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
)

// Oldest implements [transport.Ager].
func (t *Transport) Oldest(ctx context.Context, queue string) (time.Time, error) {
	if err := t.checkQueue(ctx, queue); err != nil {
		return time.Time{}, err
	}
	oldest, err := t.oldest(ctx, queue)
	if err != nil {
		return time.Time{}, explain(ctx, transport.Address{Name: queue}, err)
	}
	return oldest, nil
}

func (t *Transport) oldest(ctx context.Context, queue string) (time.Time, error) {
	rows, err := t.db.QueryContext(ctx, t.dialect.oldest, queue)
	if err != nil {
		return time.Time{}, err
	}
	defer rows.Close()
	oldest := time.Now()
	for rows.Next() {
		var visibleAt sql.NullInt64
		var frame sql.RawBytes
		if err := rows.Scan(&visibleAt, &frame); err != nil {
			return time.Time{}, err
		}
		due := time.UnixMilli(visibleAt.Int64)
		if !visibleAt.Valid {
			// A lease has overwritten visible_at.
			e, _, _ := transport.Unframe(frame)
			state := wire.Read(e.Headers)
			due = state.Sent
			if state.Due.After(due) {
				due = state.Due
			}
		}
		if due.Before(oldest) {
			oldest = due
		}
	}
	return oldest, rows.Err()
}
