package sqlqueue

import (
	"context"
	"database/sql"
	"strconv"
	"time"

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

// sqliteDialect writes ?2, not $2, which some drivers number by its position.
func sqliteDialect(prefix string) dialect {
	const (
		now     = "CAST(round(unixepoch('subsec') * 1000) AS INTEGER)"
		matched = ` WHERE (id, deliveries) IN (SELECT value, ?2 ->> key FROM json_each(?1)) RETURNING id, deliveries`
	)
	return dialect{
		schema:       sqldb.Schema{Dialect: sqldb.SQLite, Component: prefix + "queue", Steps: []string{named(prefix, sqliteSchema1)}},
		concurrency:  1,
		shortestPoll: time.Millisecond,
		longestPoll:  50 * time.Millisecond,

		insert: func(ctx context.Context, db sqldb.Querier, targets, name string, rows batch) (routed bool, err error) {
			tx := db.(*sql.Tx)
			// The first row takes the write lock, and finds the queues and the time.
			first, err := tx.QueryContext(ctx, named(prefix, "WITH target AS ("+targets+") INSERT INTO @messages (queue, visible_at, frame) "+
				"SELECT queue, "+now+" + ?2, ?3 FROM target RETURNING queue, visible_at - ?2"), name, rows.delays[0], rows.frames[0])
			if err != nil {
				return false, err
			}
			queues, sentAt, err := scanTargets(first)
			if err != nil || len(queues) == 0 {
				return false, err
			}
			// The rest cannot block, and watching a context costs the driver a goroutine
			// for each.
			return true, insertRest(context.WithoutCancel(ctx), tx, prefix, queues, sentAt, rows)
		},
		insertNeedsTx: true,
		array:         jsonArray,

		now:      now,
		writable: "SELECT NOT query_only FROM pragma_query_only",
		lease: named(prefix, `UPDATE @messages SET visible_at = `+now+` + ?3, deliveries = deliveries + 1
			WHERE id IN (SELECT id FROM @messages WHERE queue = ?1 AND visible_at BETWEEN ?4 AND `+now+` ORDER BY visible_at, id LIMIT ?2)
			RETURNING id, deliveries, frame, 0`),
		due:     named(prefix, "SELECT (SELECT min(visible_at) FROM @messages WHERE queue = ?1) - "+now+" FROM @queues WHERE name = ?1"),
		ack:     named(prefix, "DELETE FROM @messages"+matched),
		release: named(prefix, "UPDATE @messages SET visible_at = 0"+matched),
		extend:  named(prefix, "UPDATE @messages SET visible_at = "+now+" + ?3"+matched),
	}
}

func scanTargets(rows *sql.Rows) (queues []string, sentAt int64, err error) {
	defer rows.Close()
	for rows.Next() {
		var queue string
		if err := rows.Scan(&queue, &sentAt); err != nil {
			return nil, 0, err
		}
		queues = append(queues, queue)
	}
	return queues, sentAt, rows.Err()
}

// insertRest stores all rows but the first. Plain VALUES cost SQLite a quarter
// less than a SELECT for each.
func insertRest(ctx context.Context, tx *sql.Tx, prefix string, queues []string, sentAt int64, rows batch) error {
	if len(rows.frames) == 1 {
		return nil
	}
	insert, err := tx.PrepareContext(ctx, named(prefix, "INSERT INTO @messages (queue, visible_at, frame) VALUES (?1, ?2, ?3)"))
	if err != nil {
		return err
	}
	defer insert.Close()
	for i := 1; i < len(rows.frames); i++ {
		for _, queue := range queues {
			if _, err := insert.ExecContext(ctx, queue, sentAt+rows.delays[i], rows.frames[i]); err != nil {
				return err
			}
		}
	}
	return nil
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
