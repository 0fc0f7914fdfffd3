package inbox

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/claimbus/claimbus/internal/sqldb"
)

// table is the SQL for one dialect and prefix. Each row has its own expiry, by
// the database's clock, so inboxes with different windows can share a table.
type table struct {
	schema sqldb.Schema
	insert string // endpoint, ID, window in milliseconds
	clean  string // limit
}

func newTable(kind Dialect, prefix string) (table, error) {
	prefix = cmp.Or(prefix, "claimbus_")
	if err := sqldb.CheckPrefix(prefix); err != nil {
		return table{}, err
	}
	var create, insert, clean string
	switch kind {
	case SQLite:
		const now = "CAST(unixepoch('subsec') * 1000 AS INTEGER)"
		create = "CREATE TABLE @inbox (endpoint TEXT, id BLOB, expires_at INTEGER NOT NULL, PRIMARY KEY (endpoint, id)) WITHOUT ROWID"
		insert = "INSERT INTO @inbox VALUES (?1, ?2, " + now + " + ?3) ON CONFLICT DO NOTHING"
		clean = "DELETE FROM @inbox WHERE (endpoint, id) IN (SELECT endpoint, id FROM @inbox WHERE expires_at < " + now + " LIMIT ?1)"
	case Postgres:
		create = `CREATE TABLE @inbox (endpoint text COLLATE "C", id bytea, expires_at timestamptz NOT NULL, PRIMARY KEY (endpoint, id))`
		insert = "INSERT INTO @inbox VALUES ($1, $2, statement_timestamp() + $3::bigint * interval '1 millisecond') ON CONFLICT DO NOTHING"
		clean = `DELETE FROM @inbox WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM @inbox WHERE expires_at < statement_timestamp() ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED))`
	default:
		return table{}, fmt.Errorf("unknown dialect %q", kind)
	}
	named := strings.NewReplacer("@", prefix).Replace
	version1 := named(create + ";\nCREATE INDEX @inbox_expiry ON @inbox (expires_at)")
	return table{
		schema: sqldb.Schema{Dialect: sqldb.Dialect(kind), Component: prefix + "inbox", Steps: []string{version1}},
		insert: named(insert), clean: named(clean),
	}, nil
}

// record reports whether the endpoint had no record of the ID.
func (t table) record(ctx context.Context, tx *sql.Tx, endpoint, id string, window time.Duration) (bool, error) {
	n, err := sqldb.Changed(tx.ExecContext(ctx, t.insert, endpoint, []byte(id), window.Milliseconds()+1))
	return n > 0, err
}

const (
	cleanEvery   = time.Minute
	cleanBatch   = 1000
	cleanTimeout = 10 * time.Second
)

// cleanIfDue deletes one batch of expired records. After a full batch, the next
// message deletes another, so cleaning keeps up with any traffic.
func (in *Inbox) cleanIfDue(ctx context.Context) {
	last, now := in.cleanedAt.Load(), time.Now().UnixNano()
	if time.Duration(now-last).Abs() < cleanEvery || !in.cleanedAt.CompareAndSwap(last, now) {
		return
	}
	limited, cancel := context.WithTimeout(ctx, cleanTimeout)
	defer cancel()
	n, err := sqldb.Changed(in.db.ExecContext(limited, in.table.clean, cleanBatch))
	if err != nil && ctx.Err() == nil {
		in.bus.Logger().Warn("claimbus: cannot delete the inbox's expired records", "error", err)
	}
	if n == cleanBatch {
		in.cleanedAt.Store(0)
	}
}

// Clean deletes the records whose window has passed, and returns their number.
// An inbox that handles messages does so by itself.
func (in *Inbox) Clean(ctx context.Context) (deleted int64, err error) {
	for {
		n, err := sqldb.Changed(in.db.ExecContext(ctx, in.table.clean, cleanBatch))
		if deleted += n; err != nil {
			return deleted, fmt.Errorf("inbox: cleaning: %w", sqldb.Classify(ctx, err))
		} else if n < cleanBatch {
			return deleted, nil
		}
	}
}
