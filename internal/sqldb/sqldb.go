// Package sqldb holds what the components that keep data in SQL share: the
// dialects, versioned schemas, the kinds of error, and [DB], through which they
// run their statements. It imports no driver; its subpackages open databases by
// URL.
//
// A component may be given the user's own pool, behind a connection pooler, with
// one connection. So nothing here keeps a setting or a lock past a transaction,
// or asks for a connection while it holds one.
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

// Execer is a [Querier], or another library's transaction.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// Querier is a *sql.DB, *sql.Conn or *sql.Tx.
type Querier interface {
	Execer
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

// EachRow runs a query, and calls scan for each row.
func EachRow(ctx context.Context, q Querier, query string, args []any, scan func(*sql.Rows) error) error {
	rows, err := q.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// Column returns the values of a query that has one column.
func Column[T any](ctx context.Context, q Querier, query string, args ...any) ([]T, error) {
	var values []T
	err := EachRow(ctx, q, query, args, func(rows *sql.Rows) error {
		var value T
		err := rows.Scan(&value)
		values = append(values, value)
		return err
	})
	if err != nil {
		return nil, err
	}
	return values, nil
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
