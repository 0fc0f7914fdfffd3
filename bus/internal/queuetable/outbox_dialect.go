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
	insert string
	// insertInOrder also stores nothing without the schema for order. On PostgreSQL
	// it takes the bit of the row's commit lock too.
	insertInOrder string
	commitOrder   string // what an outbox adds to the schema for order
	waiting       string // → the queues that have a ready row
}

const hasOrder = " AND EXISTS (SELECT 1 FROM claimbus_schema WHERE component = '@order' AND version > 0)"

// commitLocks is how many locks the groups share. Each is a bit of a bigint.
const commitLocks = 63

// SQLite has one writer, so it numbers rows in the order of their commits.
// PostgreSQL has to number them again as their transaction commits, under their
// groups' locks, which last until the commit shows. A transaction thus waits for
// another only while that commits. It takes all of its locks at once and in one
// order, so they cannot deadlock each other.
//
// The function has its owner's rights, because a sender may not update rows. It
// finds a row by ctid, which cannot fail another serializable transaction.
const postgresCommitOrder = `;

CREATE FUNCTION @commit() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET enable_seqscan = off SET jit = off AS $$
DECLARE locks bigint := coalesce(nullif(current_setting('claimbus.locks', true), ''), '0');
BEGIN
	IF locks <> 0 THEN
		PERFORM pg_advisory_xact_lock(7164208212674246100 + n) FROM generate_series(0, 62) AS n WHERE locks >> n & 1 = 1;
		PERFORM set_config('claimbus.locks', '0', true);
	END IF;
	UPDATE @messages SET id = DEFAULT, visible_at = clock_timestamp() WHERE ctid = NEW.ctid;
	RETURN NULL;
END $$;
DO $$ BEGIN
	EXECUTE format('ALTER FUNCTION @commit() SET search_path = %s, pg_temp',
		(SELECT relnamespace::regnamespace FROM pg_class WHERE oid = '@messages'::regclass));
	-- Sends queue up behind the next statement while it waits for open transactions.
	PERFORM set_config('lock_timeout', '10s', true);
END $$;
CREATE CONSTRAINT TRIGGER @commit AFTER INSERT ON @messages DEFERRABLE INITIALLY DEFERRED
	FOR EACH ROW WHEN (NEW.queue LIKE '` + orderedQueue + `%') EXECUTE FUNCTION @commit();
REVOKE ALL ON FUNCTION @commit() FROM PUBLIC`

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
		insert: "INSERT INTO @messages (queue, visible_at, frame) SELECT ?1, " + sqliteNow + ", ?2 FROM @identity WHERE id = ?3",
		// A clock that is set back cannot put a row ahead of another.
		insertInOrder: "INSERT INTO @messages (queue, visible_at, frame) SELECT ?1, max(" + sqliteNow +
			", coalesce((SELECT max(visible_at) FROM @messages WHERE queue = ?1), 0)), ?2 FROM @identity WHERE id = ?3" + hasOrder,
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
		insert: "INSERT INTO @messages (queue, visible_at, frame) SELECT $1, statement_timestamp(), $2 FROM @identity WHERE id = $3",
		insertInOrder: "INSERT INTO @messages (queue, visible_at, frame) SELECT $1, statement_timestamp(), $2 FROM @identity WHERE id = $3" + hasOrder +
			" AND set_config('claimbus.locks', (coalesce(nullif(current_setting('claimbus.locks', true), ''), '0')::bigint | $4::bigint)::text, true) <> ''",
		commitOrder: postgresCommitOrder,
		waiting:     "SELECT * FROM @waiting()",
	},
}

const backlogQuery = `SELECT waiting.queue, n, frame FROM @messages
	JOIN (SELECT queue, count(*) AS n, min(id) AS oldest FROM @messages GROUP BY queue) AS waiting ON id = oldest
	ORDER BY 1`
