package queuetable

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/claimbus/claimbus/internal/sqldb"
)

// AUTOINCREMENT never gives an ID out again, so a stale receipt matches no new
// message.
const sqliteSchema1 = `
CREATE TABLE @queues (name TEXT PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE @subscriptions (topic TEXT, queue TEXT, PRIMARY KEY (topic, queue)) WITHOUT ROWID;
CREATE TABLE @messages (
	id INTEGER PRIMARY KEY AUTOINCREMENT,
	queue TEXT NOT NULL,
	visible_at INTEGER NOT NULL,
	deliveries INTEGER NOT NULL DEFAULT 0,
	frame BLOB NOT NULL
);
CREATE INDEX @messages_due ON @messages (queue, visible_at)`

const sqliteNow = "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)"

// sqliteDialect writes ?2, not $2, which some drivers number by its position.
func sqliteDialect(prefix string) dialect {
	const (
		now = sqliteNow
		// longAgo takes as many bytes as a time of today. SQLite writes the whole
		// of a row anew if its size changes.
		longAgo = "4294967296"
		matched = ` WHERE id IN (SELECT value FROM json_each(?1)) AND deliveries = ?2`
	)
	return dialect{
		schema: sqldb.Schema{Dialect: sqldb.SQLite, Component: prefix + "queue", Steps: []string{named(prefix, sqliteSchema1)}},

		insert: func(ctx context.Context, q sqldb.Querier, targets, name string, rows *Batch) (bool, error) {
			// CROSS JOIN keeps the rows in order, and out of a temporary table.
			return insertValues(ctx, q, named(prefix, "WITH target AS ("+targets+") INSERT INTO @messages (queue, visible_at, frame) "+
				"SELECT queue, "+now+" + column1, column2 FROM (VALUES %s) CROSS JOIN target"), name, rows)
		},
		array: jsonArray,

		now:      now,
		lastID:   named(prefix, "SELECT coalesce(max(seq), 0) FROM sqlite_sequence WHERE name = '@messages'"),
		writable: "SELECT NOT query_only FROM pragma_query_only",
		lease: named(prefix, `UPDATE @messages SET visible_at = `+now+` + ?3, deliveries = deliveries + 1
			WHERE id IN (SELECT id FROM @messages WHERE queue = ?1 AND visible_at BETWEEN ?4 AND `+now+` ORDER BY visible_at, id LIMIT ?2)
			RETURNING id, deliveries, frame, 0`),
		due: named(prefix, "SELECT (SELECT min(visible_at) FROM @messages WHERE queue = ?1) - "+now+" FROM @queues WHERE name = ?1"),
		dueSoon: named(prefix, `SELECT value FROM json_each(?1) WHERE NOT EXISTS (SELECT 1 FROM @queues WHERE name = value)
			OR (SELECT min(visible_at) FROM @messages WHERE queue = value) <= (SELECT `+now+` + 1000)`),
		ack:     named(prefix, "DELETE FROM @messages"+matched),
		release: named(prefix, "UPDATE @messages SET visible_at = "+longAgo+matched+" RETURNING id"),
		hide:    named(prefix, "UPDATE @messages SET visible_at = "+now+" + ?3"+matched+" RETURNING id"),
	}
}

// valuesAtOnce weighs the cost of parsing a long statement against that of
// running a short one often.
const valuesAtOnce = 64

func insertValues(ctx context.Context, tx sqldb.Querier, query, name string, rows *Batch) (routed bool, err error) {
	for start := 0; start < rows.Len(); start += valuesAtOnce {
		count := min(valuesAtOnce, rows.Len()-start)
		args := append(make([]any, 0, 1+2*count), name)
		for i := start; i < start+count; i++ {
			args = append(args, rows.delays[i], rows.frame(i))
		}
		stored, err := sqldb.Changed(tx.ExecContext(ctx, fmt.Sprintf(query, "(?,?)"+strings.Repeat(",(?,?)", count-1)), args...))
		if err != nil || stored == 0 {
			return false, err
		}
	}
	return true, nil
}

func jsonArray(numbers []int64) any {
	text := []byte{'['}
	for i, n := range numbers {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, n, 10)
	}
	return string(append(text, ']'))
}
