package sqlstore

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/claimbus/claimbus/internal/sqldb"
)

// chunkSize is part of the stored format: chunk n starts at byte n*chunkSize.
const chunkSize = 1 << 20

// A blob of up to one chunk has its data in its own row. The chunks of a larger
// one belong to a row of {uploads} until they are all there, and again once the
// blob is deleted or replaced: a trigger hands them back, with touched = 0, to
// be deleted a few at a time. So chunks always have an owner, and no
// transaction grows with a blob.
const tables = `CREATE TABLE {blobs} (
	key {key} NOT NULL PRIMARY KEY,
	id BIGINT NOT NULL,
	size BIGINT NOT NULL,
	modified BIGINT NOT NULL,
	chunks INTEGER NOT NULL,
	data {bytes}
);
CREATE TABLE {chunks} (id BIGINT NOT NULL, n INTEGER NOT NULL, data {bytes} NOT NULL, PRIMARY KEY (id, n));
CREATE TABLE {uploads} (id BIGINT NOT NULL PRIMARY KEY, touched BIGINT NOT NULL);
`

const sqliteTriggers = `CREATE TRIGGER {blobs}_deleted AFTER DELETE ON {blobs} WHEN old.chunks > 0
	BEGIN INSERT INTO {uploads} VALUES (old.id, 0); END;
CREATE TRIGGER {blobs}_replaced AFTER UPDATE OF id ON {blobs} WHEN old.chunks > 0
	BEGIN INSERT INTO {uploads} VALUES (old.id, 0); END;`

// Payloads are compressed before they come here, where that helps.
const postgresTriggers = `ALTER TABLE {blobs} ALTER data SET STORAGE EXTERNAL;
ALTER TABLE {chunks} ALTER data SET STORAGE EXTERNAL;
CREATE FUNCTION {blobs}_discard() RETURNS trigger LANGUAGE plpgsql
	AS 'BEGIN INSERT INTO {uploads} VALUES (old.id, 0); RETURN NULL; END';
CREATE TRIGGER discard AFTER DELETE OR UPDATE OF id ON {blobs}
	FOR EACH ROW WHEN (old.chunks > 0) EXECUTE FUNCTION {blobs}_discard();`

// listPage takes one step in the index for each entry, from $1 up to $2: past
// a blob, or past the whole of a subfolder. The folder's own name and slash
// have $3 bytes. "0" follows "/", and "!" precedes all that a key may hold.
const listPage = `WITH RECURSIVE walk (found, n) AS (
	SELECT (SELECT key FROM {blobs} WHERE key >= $1 AND key < $2 ORDER BY key LIMIT 1), 1
	UNION ALL
	SELECT (SELECT key FROM {blobs} WHERE key >= CASE {find}(substr(found, $3 + 1), '/')
			WHEN 0 THEN found || '!'
			ELSE substr(found, 1, $3 + {find}(substr(found, $3 + 1), '/') - 1) || '0'
		END AND key < $2 ORDER BY key LIMIT 1), n + 1
	FROM walk WHERE found IS NOT NULL AND n < $4
)
SELECT found, (SELECT size FROM {blobs} WHERE key = found), (SELECT modified FROM {blobs} WHERE key = found)
FROM walk WHERE found IS NOT NULL ORDER BY n`

type queries struct {
	schema   sqldb.Schema
	parallel int   // chunks of one put at once
	writers  int64 // statements at once

	putBlob, getBlob, hasBlob, deleteBlobs, listPage string
	putChunk, getChunk, deleteChunks                 string
	begin, touch, end, discard                       string
	countIdle, discardIdle, nextDiscarded, forget    string
}

func queriesFor(kind Dialect, config Config) (*queries, error) {
	prefix := cmp.Or(config.TablePrefix, "claimbus_")
	if err := sqldb.CheckPrefix(prefix); err != nil {
		return nil, fmt.Errorf("sqlstore: %w", err)
	}
	q, script := &queries{}, tables
	words := []string{"{blobs}", prefix + "blobs", "{chunks}", prefix + "blob_chunks", "{uploads}", prefix + "blob_uploads"}
	switch kind {
	case SQLite:
		q.parallel = 1
		q.writers = 1
		script += sqliteTriggers
		words = append(words, "{key}", "TEXT", "{bytes}", "BLOB", "{find}", "instr",
			"{now}", "CAST(unixepoch('subsec') * 1000 AS INTEGER)",
			"{in list}", "IN (SELECT value FROM json_each($1))")
	case Postgres:
		q.parallel = 4
		q.writers = 8
		script += postgresTriggers
		words = append(words, "{key}", `TEXT COLLATE "C"`, "{bytes}", "BYTEA", "{find}", "strpos",
			"{now}", "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)",
			"{in list}", "= ANY (ARRAY (SELECT json_array_elements_text($1::text::json)))")
	default:
		return nil, fmt.Errorf("sqlstore: unknown dialect %q", kind)
	}
	expand := strings.NewReplacer(words...).Replace
	q.schema = sqldb.Schema{Dialect: sqldb.Dialect(kind), Component: prefix + "blobs", Steps: []string{expand(script)}}

	q.putBlob = expand(`INSERT INTO {blobs} VALUES ($1, $2, $3, {now}, $4, $5) ON CONFLICT (key) DO UPDATE
		SET id = excluded.id, size = excluded.size, modified = excluded.modified, chunks = excluded.chunks, data = excluded.data`)
	q.getBlob = expand("SELECT id, size, chunks, data FROM {blobs} WHERE key = $1")
	q.hasBlob = expand("SELECT EXISTS (SELECT 1 FROM {blobs} WHERE key = $1 AND id = $2)")
	q.deleteBlobs = expand("DELETE FROM {blobs} WHERE key {in list}")
	q.listPage = expand(listPage)

	q.putChunk = expand("INSERT INTO {chunks} VALUES ($1, $2, $3) ON CONFLICT DO NOTHING")
	q.getChunk = expand("SELECT data FROM {chunks} WHERE id = $1 AND n = $2")
	q.deleteChunks = expand("DELETE FROM {chunks} WHERE id = $1 AND n IN (SELECT n FROM {chunks} WHERE id = $1 ORDER BY n LIMIT $2)")

	q.begin = expand("INSERT INTO {uploads} VALUES ($1, {now}) ON CONFLICT DO NOTHING")
	q.touch = expand("UPDATE {uploads} SET touched = {now} WHERE id = $1 AND touched > 0")
	q.end = expand("DELETE FROM {uploads} WHERE id = $1 AND touched > 0")
	q.discard = expand("UPDATE {uploads} SET touched = 0 WHERE id = $1")

	q.countIdle = expand("SELECT count(*) FROM {uploads} WHERE touched > 0 AND touched < $1")
	q.discardIdle = expand("UPDATE {uploads} SET touched = 0 WHERE touched > 0 AND touched < $1")
	q.nextDiscarded = expand("SELECT id FROM {uploads} WHERE touched = 0 LIMIT 1")
	q.forget = expand("DELETE FROM {uploads} WHERE id = $1 AND NOT EXISTS (SELECT 1 FROM {chunks} WHERE id = $1)")
	return q, nil
}
