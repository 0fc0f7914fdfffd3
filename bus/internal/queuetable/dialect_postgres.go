package queuetable

import (
	"context"

	"github.com/claimbus/claimbus/internal/sqldb"
)

// A queue's statistics are always out of date: a plan made while it was empty
// reads the whole table for each batch once there is a backlog. So the
// statements that search it are functions, which can forbid such plans.
const (
	byIndex = "LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan"

	postgresSchema1 = `
CREATE TABLE @queues (name text PRIMARY KEY);
CREATE TABLE @subscriptions (topic text, queue text, PRIMARY KEY (topic, queue));
CREATE TABLE @messages (
	id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
	queue text COLLATE "C" NOT NULL,
	visible_at timestamptz NOT NULL,
	deliveries bigint NOT NULL DEFAULT 0,
	frame bytea NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_cost_delay = 0);
ALTER TABLE @messages ALTER frame SET STORAGE EXTERNAL;
CREATE INDEX @messages_due ON @messages (queue, visible_at, id);

CREATE FUNCTION @lease(text, bigint, timestamptz, timestamptz) RETURNS SETOF @messages ` + byIndex + ` AS $$ BEGIN
	RETURN QUERY UPDATE @messages SET visible_at = $3, deliveries = deliveries + 1
	WHERE id = ANY (ARRAY(
		SELECT id FROM @messages WHERE queue = $1 COLLATE "C" AND visible_at BETWEEN $4 AND statement_timestamp()
		ORDER BY visible_at, id LIMIT $2 FOR UPDATE SKIP LOCKED))
	RETURNING *;
END $$;

CREATE FUNCTION @due(text, timestamptz, timestamptz) RETURNS timestamptz ` + byIndex + ` AS $$ BEGIN
	RETURN (SELECT visible_at FROM @messages WHERE queue = $1 COLLATE "C" AND visible_at BETWEEN $2 AND $3 ORDER BY visible_at LIMIT 1);
END $$;

CREATE FUNCTION @ack(bigint[], bigint) RETURNS SETOF bigint ` + byIndex + ` AS $$ BEGIN
	RETURN QUERY DELETE FROM @messages WHERE id = ANY ($1) AND deliveries = $2 RETURNING id;
END $$;

CREATE FUNCTION @move(bigint[], bigint, timestamptz) RETURNS SETOF bigint ` + byIndex + ` AS $$ BEGIN
	RETURN QUERY UPDATE @messages SET visible_at = $3 WHERE id = ANY ($1) AND deliveries = $2 RETURNING id;
END $$`
)

const channel = "@messages"

// Channel is where PostgreSQL announces the name of a queue that got a message,
// and "" when messages are released.
func (t *Table) Channel() string { return t.named(channel) }

func postgresDialect(prefix string) dialect {
	// Not now(), which in a caller's transaction is when that began.
	const (
		now   = "statement_timestamp()"
		later = now + " + $3::bigint * interval '1 millisecond'"
		floor = "to_timestamp($4::bigint / 1000.0)"
		// The margin is for sends that have yet to commit.
		settled   = now + " - interval '100 milliseconds'"
		nextFloor = "(SELECT (extract(epoch FROM least(@due($1, " + floor + ", " + settled + "), " + settled + ")) * 1000)::bigint - 1)"
		// Further on lie the ends of past leases, which the index keeps until a vacuum.
		nextPoll = now + " + interval '1 second'"
	)
	return dialect{
		schema: sqldb.Schema{Dialect: sqldb.Postgres, Component: prefix + "queue", Steps: []string{named(prefix, postgresSchema1)}},

		insert: func(ctx context.Context, q sqldb.Querier, targets, name string, rows *Batch) (bool, error) {
			// One string of frames costs both ends less than an array of them.
			queues, err := sqldb.Changed(q.ExecContext(ctx, named(prefix, `WITH target AS (`+targets+`), stored AS (
				INSERT INTO @messages (queue, visible_at, frame)
				SELECT queue, `+now+` + unnest($2::bigint[]) * interval '1 millisecond',
					substr($3::bytea, unnest($4::int[]) + 1, unnest($5::int[])) FROM target)
				SELECT pg_notify('`+channel+`', queue) FROM target`), name, rows.delays, rows.frames, rows.starts, rows.sizes))
			return queues > 0, err
		},
		array: func(numbers []int64) any { return numbers },

		now:      now,
		writable: "SELECT current_setting('transaction_read_only') = 'off'",
		lease:    named(prefix, "SELECT id, deliveries, frame, "+nextFloor+" FROM @lease($1, $2, "+later+", "+floor+")"),
		due:      named(prefix, "SELECT ceil(extract(epoch FROM @due($1, 'epoch', "+nextPoll+") - "+now+") * 1000)::bigint FROM @queues WHERE name = $1"),
		dueSoon: named(prefix, `SELECT asked FROM json_array_elements_text($1::text::json) AS asked
			WHERE NOT EXISTS (SELECT FROM @queues WHERE name = asked) OR @due(asked, 'epoch', `+nextPoll+`) IS NOT NULL`),
		ack:     named(prefix, "SELECT FROM @ack($1, $2)"),
		release: named(prefix, "SELECT id FROM @move($1, $2, 'epoch') AS id, pg_notify('"+channel+"', '')"),
		hide:    named(prefix, "SELECT id FROM @move($1, $2, "+later+") AS id"),
	}
}
