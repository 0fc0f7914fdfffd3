package sqlqueue

import (
	"context"
	"database/sql"
	"strings"
	"time"

	"github.com/claimbus/claimbus/internal/sqldb"
)

// dialect is the SQL of one kind of database, for one table prefix.
//
// A message is ready when its visible_at has passed, by the database's clock.
// Delays and leases both move visible_at, so one index on (queue, visible_at,
// id) leads straight to what is ready, whatever else the table holds.
type dialect struct {
	schema      sqldb.Schema
	concurrency int
	// An idle receiver polls at intervals that grow from the first to the second.
	shortestPoll, longestPoll time.Duration

	// insert stores rows for each queue that the query targets selects by name.
	// It reports whether there was one.
	insert func(ctx context.Context, db sqldb.Querier, targets, name string, rows *batch) (routed bool, err error)
	// insertNeedsTx says that a statement which is cut off may or may not have
	// committed, also while it only waited for the lock.
	insertNeedsTx bool
	// array turns numbers into one argument.
	array func([]int64) any

	now      string // an expression
	writable string // → whether the database takes writes
	lease    string // queue, limit, milliseconds, floor → id, deliveries, frame, next floor
	due      string // queue → milliseconds until the next message, or NULL; no row without the queue
	// These take an array of IDs and their delivery count, and return the IDs that matched.
	ack, release, extend string // extend also takes milliseconds
}

var dialects = map[Dialect]func(prefix string) dialect{SQLite: sqliteDialect, Postgres: postgresDialect}

func changedRows(result sql.Result, err error) (bool, error) {
	if err != nil {
		return false, err
	}
	n, err := result.RowsAffected()
	return n > 0, err
}

// named puts the table prefix, which [New] has checked, in place of each "@".
func named(prefix, query string) string { return strings.ReplaceAll(query, "@", prefix) }
