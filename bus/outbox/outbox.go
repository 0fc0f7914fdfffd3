// Package outbox sends messages inside a database transaction, on PostgreSQL or
// SQLite. They reach the broker, at least once, if and only if it commits.
//
// The messages of a group, to one destination, leave in the order of their commits.
//
// The package imports no database driver. Package pgxoutbox takes pgx's own
// transactions.
package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/internal/staging"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// Dialect is a kind of database.
type Dialect string

// The dialects.
const (
	SQLite   = Dialect(sqldb.SQLite)   // version 3.42 or later
	Postgres = Dialect(sqldb.Postgres) // version 13 or later, through pgx's stdlib driver
)

// Config sets up an [Outbox]. Zero values are safe defaults.
type Config struct {
	// TablePrefix, and then "outbox_", starts the name of every table. The default
	// is "claimbus_". Buses on different brokers need different prefixes.
	TablePrefix string
	// Lease is how long the rows of a relay that died stay hidden from the others.
	// The default is 30 seconds, and the least is one.
	Lease time.Duration
	// Poll is how often an idle relay looks for rows. The default is 200 ms.
	Poll time.Duration
}

func (c Config) table(b *bus.Bus, db *sql.DB, kind Dialect) (*staging.Table, error) {
	return staging.New(b, db, staging.Config{Dialect: sqldb.Dialect(kind), TablePrefix: c.TablePrefix, Lease: c.Lease, Poll: c.Poll})
}

// Outbox keeps a bus's messages in a database until [Outbox.Relay] forwards
// them. It is safe for concurrent use, and needs no closing.
type Outbox struct {
	bus   *bus.Bus
	table *staging.Table
}

// New returns the outbox in db, and creates its tables if they are missing.
// Call it before you open a transaction.
func New(ctx context.Context, b *bus.Bus, db *sql.DB, kind Dialect, config Config) (*Outbox, error) {
	if b == nil {
		return nil, errors.New("outbox: the bus is nil")
	}
	table, err := config.table(b, db, kind)
	if err == nil {
		err = table.Prepare(ctx)
	}
	if err == nil && kind == SQLite {
		var shared bool
		shared, err = staging.SharesStore(ctx, b, db)
		if shared {
			err = errors.New("this SQLite file is also a blob store, which cannot be written while a transaction is open: keep blobs in another file")
		}
	}
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	b.ExpectStagedSends()
	return &Outbox{bus: b, table: table}, nil
}

// Schema returns the SQL that creates the tables, for those who run their own
// migrations.
func Schema(kind Dialect, config Config) (string, error) {
	table, err := config.table(nil, new(sql.DB), kind)
	if err != nil {
		return "", fmt.Errorf("outbox: %w", err)
	}
	return table.Script(), nil
}

// OrderSchema returns the part of [Schema] that messages with a group need. Tables
// that an earlier release made lack it, and [New] adds it if its role may.
func OrderSchema(kind Dialect, config Config) (string, error) {
	table, err := config.table(nil, new(sql.DB), kind)
	if err != nil {
		return "", fmt.Errorf("outbox: %w", err)
	}
	return table.OrderScript(), nil
}

// Send is [bus.Bus.Send] inside tx. Blobs are stored at once, and are left to
// the janitor if tx does not commit. After an error, roll tx back.
func (o *Outbox) Send(ctx context.Context, tx *sql.Tx, queue string, body any, options ...bus.SendOption) (id string, err error) {
	return o.bus.Send(o.Within(ctx, tx), queue, body, options...)
}

// Publish is [bus.Bus.Publish] inside tx. The subscribers are those that the
// topic has when the message is forwarded.
func (o *Outbox) Publish(ctx context.Context, tx *sql.Tx, topic string, body any, options ...bus.SendOption) (id string, err error) {
	return o.bus.Publish(o.Within(ctx, tx), topic, body, options...)
}

// SendBatch is [bus.Bus.SendBatch] inside tx.
func (o *Outbox) SendBatch(ctx context.Context, tx *sql.Tx, queue string, bodies []any, options ...bus.SendOption) (id string, err error) {
	return o.bus.SendBatch(o.Within(ctx, tx), queue, bodies, options...)
}

// Within returns a context with which every send of the outbox's bus is inside
// tx. Once tx has ended, such a send fails.
func (o *Outbox) Within(ctx context.Context, tx *sql.Tx) context.Context {
	if tx == nil {
		return o.WithinAdapted(ctx, nil)
	}
	return o.WithinAdapted(ctx, tx)
}

// AdaptedTx is another library's transaction, with this method of a *sql.Tx.
type AdaptedTx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// WithinAdapted is [Outbox.Within] for adapters such as package pgxoutbox. tx must
// be a transaction, and not a pool.
func (o *Outbox) WithinAdapted(ctx context.Context, tx AdaptedTx) context.Context {
	return o.bus.Via(ctx, stage{o.table, tx})
}

// Bus returns the bus whose messages the outbox keeps.
func (o *Outbox) Bus() *bus.Bus { return o.bus }

// Relay forwards committed messages until ctx ends, and then returns nil. It
// waits out outages of the broker and the database. Any number may run at once,
// in any processes.
//
// It returns an error when it has a message to forward and the bus is closed,
// or the tables are of a newer version.
func (o *Outbox) Relay(ctx context.Context) error {
	if err := o.table.Run(ctx); err != nil {
		return fmt.Errorf("outbox relay: %w", err)
	}
	return nil
}

// Backlog is the messages that wait for one destination.
type Backlog struct {
	Destination databus.Destination
	Messages    int
	Oldest      time.Time // when the first was sent; zero if its row cannot be read
}

// Backlogs says what the broker does not have yet. It counts every row, so it
// suits a metric, not a request.
func (o *Outbox) Backlogs(ctx context.Context) ([]Backlog, error) {
	found, err := o.table.Backlogs(ctx)
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	backlogs := make([]Backlog, len(found))
	for i, b := range found {
		backlogs[i] = Backlog(b)
	}
	return backlogs, nil
}

// stage is the outbox inside one transaction.
type stage struct {
	table *staging.Table
	tx    AdaptedTx
}

func (s stage) Check() error {
	if s.tx == nil {
		return errors.New("outbox: the transaction is nil")
	}
	return nil
}

func (s stage) Put(ctx context.Context, m bus.Staged) error {
	row, err := s.table.NewRow(ctx, m)
	if err == nil {
		err = s.table.Insert(ctx, s.tx, row)
	}
	if err != nil {
		return fmt.Errorf("outbox: %w", err)
	}
	return nil
}
