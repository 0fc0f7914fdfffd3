package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/claimbus/claimbus/internal/fault"
)

// The drivers' errors, known by their methods.
type (
	postgresError interface {
		error
		SQLState() string
	}
	sqliteError interface {
		error
		Code() int
	}
)

// SQLite's primary result codes.
const (
	sqliteGeneric    = 1
	sqlitePerm       = 3
	sqliteBusy       = 5
	sqliteLocked     = 6
	sqliteReadOnly   = 8
	sqliteFull       = 13
	sqliteConstraint = 19
	sqliteAuth       = 23
	// sqliteNoSharedMemory is an extended code: the log's index could not grow.
	sqliteNoSharedMemory = 4874
)

// ErrRowsOpen is the fault of a transaction's user, and must not pass for an outage.
var ErrRowsOpen = errors.New("the transaction is busy: close its rows and batches, and use it from one goroutine at a time")

// hasState reports whether err's SQLSTATE starts with one of the prefixes.
func hasState(err error, prefixes ...string) bool {
	e, ok := errors.AsType[postgresError](err)
	return ok && slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(e.SQLState(), p) })
}

func hasCode(err error, codes ...int) bool {
	e, ok := errors.AsType[sqliteError](err)
	return ok && slices.Contains(codes, e.Code()&0xff)
}

// says is for drivers whose errors have no method for their code.
func says(err error, words string) bool { return err != nil && strings.Contains(err.Error(), words) }

// Classify gives a kind to the error of a call made with ctx, and keeps the
// database's own words. The kind is the context's error if that has ended,
// fault.ErrDenied for a wrong password or a missing grant, and otherwise
// fault.ErrUnavailable, so that an error which nobody foresaw is waited out.
// Nil stays as it is, and so does an error that is no failure of the database.
func Classify(ctx context.Context, err error) error {
	var kind error
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		kind = ctx.Err()
	case understood(err):
		return err
	case denied(err):
		kind = fault.ErrDenied
	case hasState(err, "42P05", "26000") && !says(err, poolerAdvice):
		return fmt.Errorf("%w: %w: %s", fault.ErrUnavailable, err, poolerAdvice)
	default:
		kind = fault.ErrUnavailable
	}
	if errors.Is(err, kind) {
		return err
	}
	return fmt.Errorf("%w: %w", kind, err)
}

const poolerAdvice = "behind a connection pooler such as PgBouncer, add default_query_exec_mode=cache_describe to the URL of your *sql.DB"

// understood reports an answer, or a caller's transaction that has ended or failed.
func understood(err error) bool {
	kinds := []error{sql.ErrNoRows, sql.ErrTxDone, ErrRowsOpen, ErrNoSchema, fault.ErrNewerFormat, fault.ErrDenied}
	return hasState(err, "25P02") || slices.ContainsFunc(kinds, func(kind error) bool { return errors.Is(err, kind) })
}

func denied(err error) bool {
	// PgBouncer gives all of its errors one code.
	wrongPassword := hasState(err, "08P01") && says(err, "authentication failed")
	return wrongPassword || hasState(err, "28", "42501") || hasCode(err, sqlitePerm, sqliteReadOnly, sqliteAuth)
}

// Strained reports a statement that may well pass later: it met a deadlock, a
// serialization failure, a standby, or a database that is out of room or memory.
func Strained(err error) bool { return hasState(err, "40", "53", "25006") || Full(err) }

// Broken reports whether a rollback failed because the database did. It also
// fails if its transaction is over, as SQLite's is after some errors.
func Broken(rollback error) bool {
	return rollback != nil && !errors.Is(rollback, sql.ErrTxDone) && !errors.Is(rollback, ErrRowsOpen) && !says(rollback, "no transaction is active")
}

// Rejected reports whether a commit failed for what its transaction did: it broke
// a deferred constraint or trigger, or went on after an error.
func Rejected(err error) bool {
	return hasState(err, "22", "23", "P0") || hasCode(err, sqliteConstraint) ||
		says(err, "constraint failed") || says(err, "commit unexpectedly resulted in rollback")
}

// Full reports whether SQLite found no room on the disk.
func Full(err error) bool {
	if e, ok := errors.AsType[sqliteError](err); ok {
		return e.Code() == sqliteFull || e.Code() == sqliteNoSharedMemory
	}
	return says(err, errNoRoom.Error())
}

// Refused reports whether a write that failed with err certainly changed
// nothing. It did not fail so if, say, the connection broke during the commit.
func Refused(err error) bool {
	if hasState(err, "") {
		return !hasState(err, "08", "40003", "53", "57", "58", "XX")
	}
	return Full(err) || hasCode(err, sqliteGeneric, sqlitePerm, sqliteBusy, sqliteLocked, sqliteReadOnly, sqliteAuth)
}

// Undefined reports whether a statement named a table that does not exist.
func Undefined(err error) bool { return hasState(err, "42P01") || says(err, "no such table") }
