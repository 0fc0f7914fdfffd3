package queuetable

import (
	"fmt"
	"strings"

	"github.com/claimbus/claimbus/internal/sqldb"
)

// orderDialect is the SQL that keeps order. Its schema has a version of its own,
// which programs that keep none never read.
type orderDialect struct {
	schema sqldb.Schema

	takeTurn  string // a name, milliseconds for which the client may fall silent
	freeLines string // queue, limit → line, and 1 if a message at the front was due before it
	heads     string // queue, lines, limit for each → line, id
	front     string // queue, limit → id, the start of its frame
	frames    string // IDs → id, frame
	existing  string // queue, lines → line
	dropLines string // queue, lines
	seize     string // queue, lines, holders → the lines that matched, and that no pass is sorting into
	dropEmpty string // queue, lines → those that had no message
	lock      string // queue, holders by line, milliseconds
	park      string // IDs, lines by ID
	deliver   string // IDs, lines by ID, milliseconds for those with none → id, deliveries, frame
	shortcut  string // those of deliver, queue, holders by line, the turn's name → as deliver; empty on SQLite
	relock    string // lines, holders, milliseconds → the holders that matched
	due       string // queue → milliseconds until the next message or line, or NULL if none comes soon
	oldest    string // queue → for Table.Oldest, a time in Unix milliseconds, or a frame and whether it is in a line
}

// A line is free from free_at, in Unix milliseconds. That is zero once its holder has freed it.
const (
	sqliteLines = `
CREATE TABLE @lines (line INTEGER, queue TEXT, free_at INTEGER NOT NULL, holder INTEGER NOT NULL, PRIMARY KEY (line, queue)) WITHOUT ROWID;
CREATE INDEX @lines_free ON @lines (queue, free_at)`

	postgresLines = `
CREATE TABLE @lines (line bigint, queue text COLLATE "C", free_at bigint NOT NULL, holder bigint NOT NULL, PRIMARY KEY (line, queue))
	WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_cost_delay = 0);
CREATE INDEX @lines_free ON @lines (queue, free_at);

-- The roles that consume messages may lock them.
DO $$ DECLARE consumer text; BEGIN
	FOR consumer IN SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
		FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
		WHERE oid = '@messages'::regclass AND privilege_type = 'DELETE'
	LOOP
		EXECUTE 'GRANT SELECT, INSERT, UPDATE, DELETE ON @lines TO ' || consumer;
	END LOOP;
END $$`

	// The settings last for the transaction, so they pass a connection pooler. They
	// hold the planner to the indexes, and end the turn of a client that has hung.
	postgresByIndex = `set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
		set_config('enable_sort', 'off', true), set_config('jit', 'off', true)`
	postgresTurn = `SELECT pg_advisory_xact_lock(hashtextextended($1, 0)),
		set_config('idle_in_transaction_session_timeout', least($2::bigint, 30000)::text, true), ` + postgresByIndex
)

// orderWords are the parts in which the dialects' statements differ.
type orderWords struct {
	lines, takeTurn, heads string
	now, nowMS             string
	skipLocked             string
	keepRow, seize         string // these exclude each other, and only the first waits
	linesFrom              string // a table of key and value, from the object $2
	lineOfID               string // its value for the column id
	timeOf, msOf           func(expression string) string
	isAmong                func(array string) string
}

var orderWordsOf = map[sqldb.Dialect]orderWords{
	sqldb.SQLite: {
		lines:    sqliteLines,
		takeTurn: "DELETE FROM @lines WHERE 0 AND $1 = $2", // any write takes the file's lock
		heads: `SELECT line.value, m.id FROM json_each($2) AS line CROSS JOIN @messages AS m
			WHERE m.id IN (SELECT id FROM @messages WHERE queue = $1 AND visible_at = line.value ORDER BY id LIMIT $3)`,
		now:       sqliteNow,
		nowMS:     sqliteNow,
		linesFrom: "json_each($2)",
		lineOfID:  `json_extract($2, '$."' || id || '"')`,
		timeOf:    func(ms string) string { return "(" + ms + ")" },
		msOf:      func(time string) string { return time },
		isAmong:   func(array string) string { return " IN (SELECT value FROM json_each(" + array + "))" },
	},
	sqldb.Postgres: {
		lines:    postgresLines,
		takeTurn: postgresTurn,
		// With "=" in place of BETWEEN, the planner could walk the primary key.
		heads: `SELECT line, id FROM unnest($2::bigint[]) AS line, LATERAL (SELECT id FROM @messages
			WHERE queue = $1 AND visible_at BETWEEN ` + postgresTime("line") + ` AND ` + postgresTime("line") + `
			ORDER BY visible_at, id LIMIT $3) AS head`,
		now:        "statement_timestamp()",
		nowMS:      postgresMS("statement_timestamp()"),
		skipLocked: " FOR UPDATE SKIP LOCKED",
		keepRow:    " FOR KEY SHARE",
		seize:      " AND (SELECT concat(set_config('idle_in_transaction_session_timeout', '30000', true), " + postgresByIndex + ")) <> '' FOR UPDATE SKIP LOCKED",
		linesFrom:  "json_each_text($2::text::json)",
		lineOfID:   "((SELECT $2::text::jsonb) ->> id::text)::bigint",
		timeOf:     postgresTime,
		msOf:       postgresMS,
		isAmong:    func(array string) string { return " = ANY (" + array + "::bigint[])" },
	},
}

func postgresTime(ms string) string {
	return "(timestamptz 'epoch' + (" + ms + ") * interval '1 millisecond')"
}

func postgresMS(time string) string { return "floor(extract(epoch FROM " + time + ") * 1000)::bigint" }

func newOrderDialect(kind sqldb.Dialect, prefix string) orderDialect {
	w := orderWordsOf[kind]
	sql := func(query string) string {
		if kind == sqldb.SQLite { // some drivers number $2 by its position
			query = strings.NewReplacer("$1", "?1", "$2", "?2", "$3", "?3").Replace(query)
		}
		return named(prefix, query)
	}
	var (
		start, end = w.timeOf(fmt.Sprint(firstLine)), w.timeOf(fmt.Sprint(afterLine))
		// The front of a queue is on both sides of the lines.
		released = " FROM @messages WHERE queue = $1 AND visible_at < " + start + " ORDER BY visible_at, id LIMIT "
		waiting  = " FROM @messages WHERE queue = $1 AND visible_at >= " + end
		due      = waiting + " AND visible_at <= " + w.now + " ORDER BY visible_at, id LIMIT "

		// As a subquery, it is worked out once and not for each row.
		later       = "(SELECT " + w.nowMS + " + CAST($3 AS bigint))"
		selectStart = fmt.Sprint("SELECT id, substr(frame, 1, ", frameStart, ")")
		selectMS    = "SELECT " + w.msOf("visible_at")
		soon        = waiting + " AND visible_at <= " + w.timeOf(w.nowMS+" + 1000") + " ORDER BY visible_at LIMIT 1"
		// A reader that keeps no order may have leased it meanwhile. IS TRUE keeps the planner to the IDs.
		chosen = " WHERE id" + w.isAmong("$1") + " AND (visible_at <= " + w.now + ") IS TRUE"
		// Adding to the queue keeps the planner from its index.
		someLines = " FROM @lines WHERE queue || '' = $1 AND line" + w.isAmong("$2")
	)
	deliver := "UPDATE @messages SET deliveries = deliveries + 1, visible_at = " +
		w.timeOf("coalesce(nullif("+w.lineOfID+", 0), "+later+")") + chosen
	const delivered = " RETURNING id, deliveries, frame"
	var shortcut string
	if kind == sqldb.Postgres {
		// It does not wait for the turn, which would use up the time of its locks.
		shortcut = `WITH turn AS MATERIALIZED (SELECT WHERE pg_try_advisory_xact_lock(hashtextextended($6, 0))),
			locked AS (INSERT INTO @lines SELECT key::bigint, $4, ` + later + `, value::bigint FROM turn, json_each_text($5::text::json)
				ON CONFLICT DO NOTHING RETURNING line) ` +
			deliver + " AND " + w.lineOfID + " = ANY (ARRAY(SELECT line FROM locked UNION ALL SELECT 0 FROM turn))" + delivered
	}
	return orderDialect{
		schema: sqldb.Schema{Dialect: kind, Component: prefix + "order", Steps: []string{named(prefix, w.lines)}},

		takeTurn: sql(w.takeTurn),
		freeLines: sql(`SELECT line, CASE WHEN free_at = 0 THEN 0 WHEN free_at > (` + selectMS + due + `1) THEN 1 ELSE 0 END
			FROM @lines WHERE queue = $1 AND free_at <= ` + w.nowMS + ` ORDER BY free_at LIMIT $2` + w.skipLocked),
		heads: sql(w.heads),
		front: sql(`SELECT * FROM (` + selectStart + released + `$2) AS released
			UNION ALL SELECT * FROM (` + selectStart + due + `$2) AS due LIMIT $2`),
		frames:    sql("SELECT id, frame FROM @messages WHERE id" + w.isAmong("$1")),
		existing:  sql("SELECT line" + someLines + w.keepRow),
		dropLines: sql("DELETE" + someLines),
		seize:     sql("SELECT line" + someLines + " AND holder" + w.isAmong("$3") + w.seize),
		dropEmpty: sql("DELETE" + someLines + " AND (SELECT id FROM @messages WHERE queue = $1" +
			" AND visible_at BETWEEN " + w.timeOf("line") + " AND " + w.timeOf("line") + " ORDER BY visible_at, id LIMIT 1) IS NULL RETURNING line"),
		lock: sql(`INSERT INTO @lines SELECT CAST(key AS bigint), $1, ` + later + `, CAST(value AS bigint) FROM ` + w.linesFrom + ` WHERE true
			ON CONFLICT (line, queue) DO UPDATE SET free_at = excluded.free_at, holder = excluded.holder`),
		park:     sql("UPDATE @messages SET visible_at = " + w.timeOf(w.lineOfID) + chosen + " AND visible_at <> " + w.timeOf(w.lineOfID)),
		deliver:  sql(deliver + delivered),
		shortcut: sql(shortcut),
		relock: sql("UPDATE @lines SET free_at = CASE CAST($3 AS bigint) WHEN 0 THEN 0 ELSE " + later + " END WHERE line" + w.isAmong("$1") +
			" AND holder" + w.isAmong("$2") + " RETURNING holder"),
		due: sql(`SELECT (SELECT min(ms) FROM (
				SELECT min(free_at) AS ms FROM @lines WHERE queue = $1
				UNION ALL SELECT (` + selectMS + released + `1)
				UNION ALL SELECT (` + selectMS + soon + `)) AS next) - ` + w.nowMS),
		oldest: sql(`SELECT ms, NULL, false FROM (` + selectMS + ` AS ms` + waiting + ` AND deliveries = 0 ORDER BY visible_at LIMIT 1) AS head
			UNION ALL SELECT NULL, frame, false FROM @messages WHERE queue = $1 AND deliveries > 0
			UNION ALL SELECT NULL, frame, true FROM @messages WHERE id = (
				SELECT min(id + 0) FROM @messages WHERE queue = $1 AND visible_at < ` + end + ` AND deliveries = 0)`),
	}
}
