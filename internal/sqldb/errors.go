package sqldb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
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
	connectionError interface {
		error
		SafeToRetry() bool
	}
)

// SQLite's primary result codes.
const (
	sqliteGeneric  = 1
	sqlitePerm     = 3
	sqliteBusy     = 5
	sqliteLocked   = 6
	sqliteNoMemory = 7
	sqliteReadOnly = 8
	sqliteIO       = 10
	sqliteFull     = 13
	sqliteCantOpen = 14
	sqliteProtocol = 15
	sqliteAuth     = 23
)

// hasState reports whether err's SQLSTATE starts with one of the prefixes.
func hasState(err error, prefixes ...string) bool {
	e, ok := errors.AsType[postgresError](err)
	return ok && slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(e.SQLState(), p) })
}

func hasCode(err error, codes ...int) bool {
	e, ok := errors.AsType[sqliteError](err)
	return ok && slices.Contains(codes, e.Code()&0xff)
}

// Classify wraps the error of a call made with ctx in the context's error if
// that has ended, and otherwise in fault.ErrUnavailable or fault.ErrDenied
// where one fits. It keeps nil.
func Classify(ctx context.Context, err error) error {
	var kind error
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		kind = ctx.Err()
	case hasState(err, "28", "42501"), hasCode(err, sqlitePerm, sqliteReadOnly, sqliteAuth):
		kind = fault.ErrDenied
	case unavailable(err):
		kind = fault.ErrUnavailable
	}
	if kind == nil || errors.Is(err, kind) {
		return err
	}
	return fmt.Errorf("%w: %w", kind, err)
}

func unavailable(err error) bool {
	if hasState(err, "") {
		// Connection, rollback, resources, shutdown or timeout, system; a standby; a lock timeout.
		return hasState(err, "08", "40", "53", "57", "58", "25006", "55P03")
	}
	_, network := errors.AsType[net.Error](err)
	_, connection := errors.AsType[connectionError](err)
	return network || connection ||
		hasCode(err, sqliteBusy, sqliteLocked, sqliteNoMemory, sqliteIO, sqliteFull, sqliteCantOpen, sqliteProtocol) ||
		errors.Is(err, driver.ErrBadConn) || errors.Is(err, sql.ErrConnDone) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// Refused reports whether a write that failed with err certainly changed
// nothing. It did not fail so if, say, the connection broke during the commit.
func Refused(err error) bool {
	if hasState(err, "") {
		return !hasState(err, "08", "40003", "53", "57", "58", "XX")
	}
	return hasCode(err, sqliteGeneric, sqlitePerm, sqliteBusy, sqliteLocked, sqliteReadOnly, sqliteFull, sqliteAuth)
}

// Undefined reports whether a statement named a table or function that does not exist.
func Undefined(err error) bool {
	return hasState(err, "42P01", "42883") || hasCode(err, sqliteGeneric) && strings.Contains(err.Error(), "no such table")
}
