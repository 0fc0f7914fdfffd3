package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
)

// sqliteReaders limits the connections, and so the descriptors, that reads take.
const sqliteReaders = 8

// DB runs a component's statements so that they mean the same on any pool, be
// it the user's own: a write is synced, runs at read committed, and gets past a
// full disk if it needs no new room.
//
// A function given to one of its methods may run more than once, and must use
// nothing but its [Querier]. Errors are not classified.
type DB struct {
	Dialect Dialect
	Pool    *sql.DB

	// These are for SQLite. Writers line up here, where they need not sleep and retry.
	readers, writers chan struct{}
	statements       *statements
	disk             *disk

	// strict says that PostgreSQL's default isolation is above read committed.
	strict atomic.Bool
}

// Use returns a DB over pool. It does no I/O.
func (d Dialect) Use(pool *sql.DB) *DB {
	db := &DB{Dialect: d, Pool: pool}
	if d == SQLite {
		db.readers = make(chan struct{}, sqliteReaders)
		db.writers = make(chan struct{}, 1)
		db.statements = newStatements(pool)
		db.disk = &disk{}
	}
	return db
}

// Close frees what db has prepared, and leaves the pool open.
func (db *DB) Close() {
	if db.statements != nil {
		db.statements.close()
	}
}

// Read runs statements that change nothing.
func (db *DB) Read(ctx context.Context, f func(Querier) error) error {
	if db.Dialect == Postgres {
		return db.readCommitted(
			func() error { return f(db.Pool) },
			func() error { return db.Dialect.InTx(ctx, db.Pool, func(tx *sql.Tx) error { return f(tx) }) })
	}
	return inTurn(ctx, db.readers, func() error {
		defer db.statements.prepareWanted(ctx)
		return f(prepared{db.statements, nil})
	})
}

// Effect is what a write does to the room that the data takes.
type Effect bool

// The effects.
const (
	// Adds is for new data. On SQLite such a write is refused while the disk still
	// has room for the others.
	Adds Effect = true
	// Tidies is for deleting, and the changes that lead to it.
	Tidies Effect = false
)

// Write runs one statement that changes something. f returns no error of its own.
func (db *DB) Write(ctx context.Context, effect Effect, f func(Querier) error) error {
	if db.Dialect == SQLite {
		return db.Transact(ctx, effect, f)
	}
	alone := func() error {
		return db.withConn(ctx, func(conn *sql.Conn) error { return inDoubt(f(conn)) })
	}
	return db.readCommitted(alone, func() error { return db.Transact(ctx, effect, f) })
}

// Transact runs statements in one transaction, which it commits if f returns
// nil. Let f write first: on SQLite, one that has read cannot wait for the lock.
func (db *DB) Transact(ctx context.Context, effect Effect, f func(Querier) error) error {
	if db.Dialect == Postgres {
		return db.withConn(ctx, func(conn *sql.Conn) error {
			return db.commit(ctx, conn, func(tx *sql.Tx) error { return f(tx) })
		})
	}
	return inTurn(ctx, db.writers, func() error {
		defer db.statements.prepareWanted(ctx)
		return db.withConn(ctx, func(conn *sql.Conn) error { return db.transactSQLite(ctx, conn, effect, f) })
	})
}

func (db *DB) transactSQLite(ctx context.Context, conn *sql.Conn, effect Effect, f func(Querier) error) error {
	restore, err := SyncCommits(ctx, conn)
	if err != nil {
		return err
	}
	defer restore()
	return db.disk.write(ctx, conn, effect == Adds, func() error {
		return db.commit(ctx, conn, func(tx *sql.Tx) error {
			q := prepared{db.statements, tx}
			if err := f(q); err != nil {
				return err
			}
			return db.disk.reserveRoom(ctx, q, effect == Adds)
		})
	})
}

// readCommitted runs a statement alone, which saves two round trips, until one
// fails as it only can at a higher isolation. No session setting would do,
// because a connection pooler does not keep it.
func (db *DB) readCommitted(alone, inTransaction func() error) error {
	if !db.strict.Load() {
		err := alone()
		if !hasState(err, "40001") {
			return err
		}
		db.strict.Store(true)
	}
	return inTransaction()
}

// withConn gives f a connection of its own, so that a failure to get one is
// known to have changed nothing.
func (db *DB) withConn(ctx context.Context, f func(*sql.Conn) error) error {
	conn, err := db.Pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return f(conn)
}

func (db *DB) commit(ctx context.Context, conn *sql.Conn, f func(*sql.Tx) error) error {
	committing := false
	err := db.Dialect.InTx(ctx, conn, func(tx *sql.Tx) error {
		err := f(tx)
		committing = err == nil
		return err
	})
	if committing {
		return inDoubt(err)
	}
	return err
}

func inTurn(ctx context.Context, turns chan struct{}, f func() error) error {
	select {
	case turns <- struct{}{}:
		defer func() { <-turns }()
		return f()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// doubtful is the error of a write that may have been committed.
type doubtful struct{ error }

func (d doubtful) Unwrap() error { return d.error }

func inDoubt(err error) error {
	if err == nil || Refused(err) {
		return err
	}
	return doubtful{err}
}

// MaybeCommitted reports whether a [DB]'s write that failed may have taken effect.
func MaybeCommitted(err error) bool { return errors.As(err, new(doubtful)) }

// SyncCommits makes a SQLite connection sync each commit until restore is
// called. Some drivers do not by default, and lose commits in a power cut.
func SyncCommits(ctx context.Context, conn *sql.Conn) (restore func(), err error) {
	const full = 2
	var level int
	if err := conn.QueryRowContext(ctx, "PRAGMA synchronous").Scan(&level); err != nil {
		return nil, err
	}
	if level >= full {
		return func() {}, nil
	}
	if _, err := conn.ExecContext(ctx, "PRAGMA synchronous = FULL"); err != nil {
		return nil, err
	}
	return func() {
		// If this fails, the connection is only slower.
		_, _ = conn.ExecContext(context.WithoutCancel(ctx), fmt.Sprint("PRAGMA synchronous = ", level))
	}, nil
}
