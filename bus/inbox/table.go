package inbox

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/claimbus/claimbus/internal/sqldb"
)

// A handled message leaves two rows with the same expiry:
//
//   - Its ID row has the endpoint and the ID. It is the lock for which
//     duplicates wait, and all that a program knows which ignores types.
//   - Its type row has no endpoint. Its id is a digest of the ID row's key and
//     then one of the type and topic, so the type rows of one ID lie together.
//
// An ID row with no type row of the same expiry was written by a program that
// ignores types. It stands for every type, since nobody knows which it was.

// table is the SQL for one dialect and prefix. Each row has its own expiry, by
// the database's clock, so inboxes with different windows can share a table.
type table struct {
	schema sqldb.Schema
	// These take the endpoint and the ID, and then:
	insertID   string // the window in milliseconds
	lockID     string
	extendID   string // the window, and the first and last id that its type rows may have
	insertType string // the type row's id; it keeps a row that exists
	upsertType string // the same, but it replaces one

	clean string // limit
}

func newTable(kind Dialect, prefix string) (table, error) {
	prefix = cmp.Or(prefix, "claimbus_")
	if err := sqldb.CheckPrefix(prefix); err != nil {
		return table{}, err
	}
	var create, clean, now, expiry, greatest string
	placeholder := "$"
	switch kind {
	case SQLite:
		now = "CAST(unixepoch('subsec') * 1000 AS INTEGER)"
		expiry = now + " + $3"
		greatest = "max"
		placeholder = "?" // some drivers number $2 by its position
		create = "CREATE TABLE @inbox (endpoint TEXT, id BLOB, expires_at INTEGER NOT NULL, PRIMARY KEY (endpoint, id)) WITHOUT ROWID"
		clean = "DELETE FROM @inbox WHERE (endpoint, id) IN (SELECT endpoint, id FROM @inbox WHERE expires_at < " + now + " LIMIT $1)"
	case Postgres:
		now = "statement_timestamp()"
		expiry = now + " + $3::bigint * interval '1 millisecond'"
		greatest = "greatest"
		create = `CREATE TABLE @inbox (endpoint text COLLATE "C", id bytea, expires_at timestamptz NOT NULL, PRIMARY KEY (endpoint, id))`
		clean = `DELETE FROM @inbox WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM @inbox WHERE expires_at < statement_timestamp() ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED))`
	default:
		return table{}, fmt.Errorf("unknown dialect %q", kind)
	}
	const (
		idRow      = " WHERE endpoint = $1 AND id = $2"
		insertType = "INSERT INTO @inbox SELECT '', $3, expires_at FROM @inbox" + idRow + " ON CONFLICT (endpoint, id) DO "
	)
	expand := strings.NewReplacer("@", prefix, "$", placeholder).Replace
	version1 := expand(create + ";\nCREATE INDEX @inbox_expiry ON @inbox (expires_at)")
	return table{
		schema:   sqldb.Schema{Dialect: sqldb.Dialect(kind), Component: prefix + "inbox", Steps: []string{version1}},
		insertID: expand("INSERT INTO @inbox VALUES ($1, $2, " + expiry + ") ON CONFLICT DO NOTHING"),
		lockID:   expand("UPDATE @inbox SET expires_at = expires_at" + idRow),
		// Once the ID row has expired, its type rows may have been cleaned before it.
		extendID: expand("UPDATE @inbox SET expires_at = " + greatest + "(expires_at, " + expiry + ")" + idRow + " AND (expires_at < " + now +
			" OR expires_at IN (SELECT expires_at FROM @inbox WHERE endpoint = '' AND id BETWEEN $4 AND $5))"),
		insertType: expand(insertType + "NOTHING"),
		upsertType: expand(insertType + "UPDATE SET expires_at = excluded.expires_at"),
		clean:      expand(clean),
	}, nil
}

// key is what makes two deliveries the same message.
type key struct{ endpoint, id, kind, topic string }

const digestSize = 16

func digest(a, b string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d:%s%s", len(a), a, b))
	return string(sum[:digestSize])
}

var errJustCleaned = errors.New("its ID's record expired at this moment")

// record reports whether there was no record of the message. If there was, roll tx back.
func (t table) record(ctx context.Context, tx sqldb.Execer, k key, window time.Duration) (first bool, err error) {
	changes := func(statement string, args ...any) (bool, error) {
		n, err := sqldb.Changed(tx.ExecContext(ctx, statement, append([]any{k.endpoint, []byte(k.id)}, args...)...))
		return n > 0, err
	}
	milliseconds := window.Milliseconds() + 1
	ofID := digest(k.endpoint, k.id)
	typeRow := []byte(ofID + digest(k.kind, k.topic))

	newID, err := changes(t.insertID, milliseconds)
	if err != nil {
		return false, err
	}
	if newID {
		return changes(t.upsertType, typeRow)
	}
	// A statement that waits for a lock does not see what its holder inserted. So
	// the lock has a statement of its own.
	if locked, err := changes(t.lockID); !locked {
		return false, cmp.Or(err, errJustCleaned)
	}
	if typed, err := changes(t.extendID, milliseconds, []byte(ofID), []byte(ofID+strings.Repeat("\xff", digestSize))); !typed {
		return false, err
	}
	return changes(t.insertType, typeRow)
}
