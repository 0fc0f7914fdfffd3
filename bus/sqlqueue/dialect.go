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
	// It changes no row if there is none.
	insert func(ctx context.Context, db sqldb.Querier, targets, name string, rows *batch) (sql.Result, error)
	// insertNeedsTx says that insert runs several statements.
	insertNeedsTx bool
	// array turns numbers into one argument.
	array func([]int64) any

	now      string // an expression
	writable string // → whether the database takes writes
	lease    string // queue, limit, milliseconds, floor → id, deliveries, frame, next floor
	due      string // queue → milliseconds until the next message, or NULL if none comes before the next poll; no row without the queue
	oldest   string // queue → the first visible_at of those never delivered, and the frames of the others
	// These take an array of IDs and their delivery count.
	ack             string // changes a row for each that matched
	release, extend string // → the IDs that matched; extend also takes milliseconds
}

func oldestQuery(prefix, milliseconds string) string {
	return named(prefix, `SELECT ms, NULL FROM (SELECT `+milliseconds+` AS ms FROM @messages WHERE queue = $1 AND deliveries = 0 ORDER BY visible_at LIMIT 1) AS head
		UNION ALL SELECT NULL, frame FROM @messages WHERE queue = $1 AND deliveries > 0`)
}

var dialects = map[Dialect]func(prefix string) dialect{SQLite: sqliteDialect, Postgres: postgresDialect}

// named puts the table prefix, which [New] has checked, in place of each "@".
func named(prefix, query string) string { return strings.ReplaceAll(query, "@", prefix) }
