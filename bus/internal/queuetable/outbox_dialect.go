package queuetable

import (
	"github.com/claimbus/claimbus/internal/sqldb"
)

// outboxDialect is the SQL that an outbox adds to a table's. An "@" stands for the
// table prefix.
type outboxDialect struct {
	schema string
	// insert takes a queue, a frame and the outbox's ID, and stores nothing in
	// another database. Unlike a table's, it needs no declared queue, and sends
	// no notification, which would make PostgreSQL's commits take turns.
	insert  string
	waiting string // → the queues that have a ready row
}

// dueQueues hops from queue to queue along the index, whatever the backlog.
func dueQueues(now string) string {
	return `WITH RECURSIVE head (queue) AS (
		SELECT min(queue) FROM @messages
		UNION ALL
		SELECT (SELECT min(queue) FROM @messages WHERE queue > head.queue) FROM head WHERE queue IS NOT NULL)
	SELECT queue FROM head WHERE (SELECT min(visible_at) FROM @messages WHERE queue = head.queue) <= ` + now
}

var outboxDialects = map[sqldb.Dialect]outboxDialect{
	sqldb.SQLite: {
		schema: `
CREATE TABLE @identity (id TEXT NOT NULL);
INSERT INTO @identity VALUES (lower(hex(randomblob(16))))`,
		insert:  "INSERT INTO @messages (queue, visible_at, frame) SELECT ?1, " + sqliteNow + ", ?2 FROM @identity WHERE id = ?3",
		waiting: dueQueues(sqliteNow),
	},
	sqldb.Postgres: {
		// A function can hold the planner to the index when statistics are stale.
		schema: `
CREATE TABLE @identity (id text NOT NULL);
INSERT INTO @identity VALUES (replace(gen_random_uuid()::text, '-', ''));
CREATE FUNCTION @waiting() RETURNS SETOF text LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$ BEGIN
	RETURN QUERY ` + dueQueues("statement_timestamp()") + `;
END $$`,
		insert:  "INSERT INTO @messages (queue, visible_at, frame) SELECT $1, statement_timestamp(), $2 FROM @identity WHERE id = $3",
		waiting: "SELECT * FROM @waiting()",
	},
}

const backlogQuery = `SELECT waiting.queue, n, frame FROM @messages
	JOIN (SELECT queue, count(*) AS n, min(id) AS oldest FROM @messages GROUP BY queue) AS waiting ON id = oldest
	ORDER BY 1`
