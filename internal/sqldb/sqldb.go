// Package sqldb holds what the components that keep data in SQL share: the
// dialects, versioned schemas and the kinds of error. It imports no driver; its
// subpackages open databases by URL.
//
// Both dialects take $1, $2 as placeholders.
package sqldb

import (
	"context"
	"database/sql"
	"fmt"
	"regexp"
)

// Dialect is a kind of database.
type Dialect string

// The dialects.
const (
	SQLite   Dialect = "sqlite"
	Postgres Dialect = "postgresql"
)

// Querier is a *sql.DB, *sql.Conn or *sql.Tx.
type Querier interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
}

// Beginner is a *sql.DB or *sql.Conn.
type Beginner interface {
	BeginTx(ctx context.Context, opts *sql.TxOptions) (*sql.Tx, error)
}

// InTx runs f in a transaction, which it commits if f returns nil. On SQLite,
// let f write first: a transaction that has read cannot wait for the lock.
func (d Dialect) InTx(ctx context.Context, db Beginner, f func(*sql.Tx) error) error {
	var options sql.TxOptions
	if d == Postgres {
		options.Isolation = sql.LevelReadCommitted // whatever the server's default
	}
	tx, err := db.BeginTx(ctx, &options)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := f(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// Changed returns the number of rows that a statement changed.
func Changed(result sql.Result, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// A prefix leaves 23 of PostgreSQL's 63 bytes for the rest of a name.
var prefixPattern = regexp.MustCompile(`^[a-z][a-z0-9_]{0,39}$`)

// CheckPrefix refuses a table prefix that is not safe to put in a statement.
func CheckPrefix(prefix string) error {
	if !prefixPattern.MatchString(prefix) {
		return fmt.Errorf("the table prefix %.60q must be a lower-case letter and up to 39 more of a-z, 0-9 and _", prefix)
	}
	return nil
}
