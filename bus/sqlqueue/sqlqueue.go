// Package sqlqueue keeps queues and topics in SQLite or PostgreSQL tables. It
// imports no database driver. Import the sqlite or postgres subpackage to open
// one by URL.
package sqlqueue

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// Dialect is a kind of database.
type Dialect string

// The dialects.
const (
	SQLite   = Dialect(sqldb.SQLite)   // version 3.42 or later
	Postgres = Dialect(sqldb.Postgres) // through pgx's stdlib driver
)

// Config holds the settings of a [Transport]. Zero values are the defaults.
type Config struct {
	// MaxMessageSize limits a message with its headers. The default is 1 MiB,
	// and the most is 256 MiB.
	MaxMessageSize int
	// Lease is how long the messages of a receiver that died stay hidden. The
	// default is 30 seconds, and the least is one.
	Lease time.Duration
	// TablePrefix starts the name of every table. The default is "claimbus_".
	TablePrefix string
	// Listen, if set, wakes receivers sooner than polling does. It calls notify
	// with "" once it listens on the PostgreSQL channel, then with each payload,
	// and returns when ctx ends or it fails. The postgres subpackage sets it.
	Listen func(ctx context.Context, db *sql.DB, channel string, notify func(payload string)) error
}

const (
	maxBatch      = 256
	maxBatchBytes = 256 << 20 // well under the 1 GB that PostgreSQL takes in one statement
	maxNameLength = 255
)

var errClosed = errors.New("the SQL transport or receiver is closed")

// Transport is the queues in one database.
type Transport struct {
	db       *sql.DB
	prepared *sqldb.Prepared
	config   Config
	dialect  dialect
	checked  atomic.Bool // whether the schema is known to be current
	// writing lines up SQLite's writers here, where they need not sleep and retry.
	writing chan struct{}

	open  context.Context // ends on Close
	close context.CancelFunc

	mu        sync.Mutex
	receivers map[*receiver]struct{}
	listened  chan struct{} // closed when the listener has ended; nil until it starts
}

// New returns a transport over db, which Close leaves open. It does no I/O. A
// SQLite database needs a busy timeout, and should be in WAL mode.
func New(db *sql.DB, kind Dialect, config Config) (*Transport, error) {
	config.MaxMessageSize = cmp.Or(config.MaxMessageSize, 1<<20)
	config.Lease = cmp.Or(config.Lease, 30*time.Second)
	config.TablePrefix = cmp.Or(config.TablePrefix, "claimbus_")
	d, known := dialects[kind]
	switch {
	case db == nil:
		return nil, errors.New("sqlqueue: the database is nil")
	case !known:
		return nil, fmt.Errorf("sqlqueue: unknown dialect %q", kind)
	case config.MaxMessageSize < 0 || config.MaxMessageSize > maxBatchBytes:
		return nil, fmt.Errorf("sqlqueue: the maximum message size must be from 1 byte to 256 MiB, not %d bytes", config.MaxMessageSize)
	case config.Lease < time.Second:
		return nil, fmt.Errorf("sqlqueue: the lease must be at least 1s, not %v", config.Lease)
	}
	if err := sqldb.CheckPrefix(config.TablePrefix); err != nil {
		return nil, fmt.Errorf("sqlqueue: %w", err)
	}
	t := &Transport{db: db, config: config, dialect: d(config.TablePrefix), receivers: map[*receiver]struct{}{}}
	t.prepared = t.dialect.schema.Dialect.Prepared(db)
	t.open, t.close = context.WithCancel(context.Background())
	if kind == SQLite {
		t.writing = make(chan struct{}, 1)
	}
	return t, nil
}

// Caps implements [transport.Transport].
func (t *Transport) Caps() transport.Caps {
	return transport.Caps{
		System:      string(t.dialect.schema.Dialect),
		Topics:      true,
		MaxBatch:    min(maxBatch, maxBatchBytes/t.config.MaxMessageSize),
		Concurrency: t.dialect.concurrency,
		MaxDelay:    100 * 365 * 24 * time.Hour,
		Lease:       t.config.Lease,
	}
}

// Route takes any name of 1 to 255 bytes of UTF-8 without NUL.
func (t *Transport) Route(to transport.Address) (transport.Route, error) {
	if err := checkNames(to.Name); err != nil {
		return transport.Route{}, err
	}
	return transport.Route{Name: to.Name, Limit: t.config.MaxMessageSize}, nil
}

func checkNames(names ...string) error {
	for _, name := range names {
		if name == "" || len(name) > maxNameLength || !utf8.ValidString(name) || strings.Contains(name, "\x00") {
			return fmt.Errorf("the queue or topic name %.60q must be 1 to %d bytes of UTF-8 without NUL", name, maxNameLength)
		}
	}
	return nil
}

// Size is the length of a message's frame.
func (t *Transport) Size(_ transport.Address, e *transport.Envelope) int {
	return transport.FrameSize(e)
}

// Close hands back unsettled messages. It waits two seconds at most for the
// database.
func (t *Transport) Close() error {
	var closing sync.WaitGroup
	t.mu.Lock()
	t.close()
	for r := range t.receivers {
		closing.Go(func() { _ = r.Close() })
	}
	listened := t.listened
	t.mu.Unlock()
	closing.Wait()
	t.prepared.Close()
	if listened != nil {
		<-listened
	}
	return nil
}

// checkSchema reads the schema's version, unless it has already seen it current.
func (t *Transport) checkSchema(ctx context.Context, db sqldb.Querier) error {
	if t.open.Err() != nil {
		return errClosed
	}
	if t.checked.Load() {
		return nil
	}
	err := t.dialect.schema.Check(ctx, db)
	t.checked.Store(err == nil)
	return err
}

// inTurn runs f, which writes.
func (t *Transport) inTurn(ctx context.Context, f func() error) error {
	if t.writing != nil {
		select {
		case t.writing <- struct{}{}:
			defer func() { <-t.writing }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return f()
}

// write gives f a connection of its own, so that a failure to get one is known
// to have changed nothing.
func (t *Transport) write(ctx context.Context, f func(*sql.Conn) error) error {
	return t.inTurn(ctx, func() error {
		conn, err := t.db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		return f(conn)
	})
}

// change runs one statement that writes, and scans each row that it returns.
func (t *Transport) change(ctx context.Context, query string, args []any, scan func(*sql.Rows) error) error {
	return t.inTurn(ctx, func() error {
		rows, err := t.prepared.QueryContext(ctx, query, args...)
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
	})
}

// explain gives a failure its kind and its address. Where there are no tables
// there is no queue, so that the bus declares it.
func explain(ctx context.Context, to transport.Address, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, sqldb.ErrNoSchema), sqldb.Undefined(err):
		err = fmt.Errorf("%w: %w", transport.ErrNoRoute, err)
	default:
		err = sqldb.Classify(ctx, err)
	}
	return fmt.Errorf("%q: %w", to, err)
}

// milliseconds rounds up, so that no delay or lease ends early.
func milliseconds(d time.Duration) int64 {
	ms := max(d, 0).Milliseconds()
	if d%time.Millisecond > 0 {
		ms++
	}
	return ms
}
