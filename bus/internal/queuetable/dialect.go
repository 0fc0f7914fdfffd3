package queuetable

import (
	"context"

	"github.com/claimbus/claimbus/internal/sqldb"
)

// dialect is the SQL of one kind of database, for one table prefix.
type dialect struct {
	schema sqldb.Schema

	// insert stores rows for each queue that the query targets selects by name,
	// and reports whether there was any.
	insert func(ctx context.Context, q sqldb.Querier, targets, name string, rows *Batch) (bool, error)
	// array turns numbers into one argument.
	array func([]int64) any

	now      string // an expression
	writable string // → whether the database takes writes
	lastID   string // → the ID of the newest message ever; empty if there is no cheap way
	lease    string // queue, limit, milliseconds, floor → id, deliveries, frame, next floor
	due      string // queue → milliseconds until the next message, or NULL if none comes soon; no row without the queue
	dueSoon  string // a JSON array of queues → those that are missing, or have a message within a second
	// These take an array of IDs and their delivery count.
	ack           string // changes a row for each that matched
	release, hide string // → the IDs that matched; hide also takes milliseconds
}

var dialects = map[sqldb.Dialect]func(prefix string) dialect{sqldb.SQLite: sqliteDialect, sqldb.Postgres: postgresDialect}
