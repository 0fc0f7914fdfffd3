// Package sqlstore keeps blobs in SQLite or PostgreSQL tables, in chunks. It
// imports no database driver. Import the sqlite or postgres subpackage to open
// a store by URL.
package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// Dialect is a kind of database.
type Dialect string

// The dialects.
const (
	SQLite   = Dialect(sqldb.SQLite)   // version 3.42 or later
	Postgres = Dialect(sqldb.Postgres) // version 11 or later
)

// Config holds a store's settings. Zero values are the defaults.
type Config struct {
	// TablePrefix starts the name of every table. The default is "claimbus_".
	TablePrefix string
	// Timeout limits each step, which moves one chunk at most. The default is a minute.
	Timeout time.Duration
}

// New returns a store over db, which closing the store leaves open. It does no
// I/O: the first call creates the tables if they are missing. A SQLite database
// needs a busy timeout, and should be in WAL mode.
func New(db *sql.DB, kind Dialect, config Config) (*blobstore.Store, error) {
	queries, err := queriesFor(kind, config)
	switch {
	case err != nil:
		return nil, err
	case db == nil:
		return nil, errors.New("sqlstore: the database is nil")
	case config.Timeout < 0:
		return nil, errors.New("sqlstore: the timeout is negative")
	}
	return blobstore.New(&driver{
		db: queries.schema.Dialect.Use(db), queries: queries, timeout: cmp.Or(config.Timeout, time.Minute),
		writers: semaphore.NewWeighted(queries.writers), buffers: semaphore.NewWeighted(queries.writers + 4),
	}), nil
}

// Schema returns the SQL that creates the tables, for those who run their own
// migrations.
func Schema(kind Dialect, config Config) (string, error) {
	queries, err := queriesFor(kind, config)
	if err != nil {
		return "", err
	}
	return queries.schema.Script(), nil
}

type driver struct {
	db       *sqldb.DB
	queries  *queries
	timeout  time.Duration
	migrated atomic.Bool
	// writers leaves connections for readers, and lines SQLite's writers up
	// where they need not sleep and retry.
	writers *semaphore.Weighted
	buffers *semaphore.Weighted // chunks on their way to a writer
}

func (d *driver) Close() error {
	d.db.Close()
	return nil
}

// step runs statements against a current schema, and classifies their error.
func (d *driver) step(ctx context.Context, run func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	err := d.migrate(limited)
	if err == nil {
		err = run(limited)
	}
	switch {
	case err != nil && ctx.Err() == nil && limited.Err() != nil:
		return fmt.Errorf("%w: the database did not answer within %v", blobstore.ErrUnavailable, d.timeout)
	case sqldb.Undefined(err):
		d.migrated.Store(false)
		return fmt.Errorf("%w: the store's tables are missing: %w", blobstore.ErrUnavailable, err)
	case errors.Is(err, errAborted), errors.Is(err, errDamagedChunk):
		return err
	}
	return sqldb.Classify(ctx, err)
}

// scan reads one row.
func (d *driver) scan(ctx context.Context, query string, args []any, columns ...any) error {
	return d.step(ctx, func(ctx context.Context) error {
		return d.db.Read(ctx, func(q sqldb.Querier) error { return q.QueryRowContext(ctx, query, args...).Scan(columns...) })
	})
}

// write is a step that changes something.
func (d *driver) write(ctx context.Context, run func(context.Context) error) error {
	if err := d.writers.Acquire(ctx, 1); err != nil {
		return err
	}
	defer d.writers.Release(1)
	return d.step(ctx, run)
}

// exec writes with one statement, and returns the number of rows that changed.
func (d *driver) exec(ctx context.Context, statement string, args ...any) (changed int64, err error) {
	err = d.write(ctx, func(ctx context.Context) error {
		return d.db.Write(ctx, sqldb.Tidies, func(q sqldb.Querier) (err error) {
			changed, err = sqldb.Changed(q.ExecContext(ctx, statement, args...))
			return err
		})
	})
	return changed, err
}

func (d *driver) migrate(ctx context.Context) error {
	if d.migrated.Load() {
		return nil
	}
	if err := d.queries.schema.Migrate(ctx, d.db.Pool); err != nil {
		return err
	}
	d.migrated.Store(true)
	return nil
}
