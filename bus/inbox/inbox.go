// Package inbox runs each handler in a database transaction, on PostgreSQL or
// SQLite, and drops the messages that its endpoint has already handled. What a
// handler does in that transaction happens exactly once. Two messages are the
// same if they have the same ID, type and topic.
//
// The package imports no database driver. Package pgxinbox gives handlers pgx's
// own transactions.
package inbox

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/internal/staging"
	"github.com/claimbus/claimbus/bus/outbox"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// Dialect is a kind of database.
type Dialect = outbox.Dialect

// The dialects.
const (
	SQLite   = outbox.SQLite
	Postgres = outbox.Postgres
)

// Config sets up an [Inbox]. Zero values are safe defaults.
type Config struct {
	// Outbox, which must be in the same database, takes whatever a handler sends
	// with its context, inside its transaction. Without one, such a message goes
	// out at once, even if the transaction is then rolled back.
	Outbox *outbox.Outbox
	// Window is how long, at least, repeats of a handled message are dropped. The
	// default is 14 days.
	Window time.Duration
	// Key names a message that came with no ID, for example by its headers. If it is
	// nil or returns "", such a message becomes a dead letter, because its repeats
	// could not be told from new messages.
	Key func(*bus.Incoming) string
	// Isolation is that of the transactions. The default is the database's.
	Isolation sql.IsolationLevel
	// TablePrefix starts the name of the table. The default is "claimbus_".
	TablePrefix string
}

// Inbox remembers which messages have been handled. It is safe for concurrent
// use, can serve many endpoints, and needs no closing.
type Inbox struct {
	bus    *bus.Bus
	db     *sqldb.DB
	config Config
	table  table
	begin  Begin
	// turn lines up SQLite's writers here, where none of them times out.
	turn chan struct{}
	// refusal is set by the first message, while it has the turn.
	refusal   *refusal
	dropped   atomic.Int64
	cleanedAt atomic.Int64 // in Unix nanoseconds
}

// New returns the inbox in db for b's endpoints, and creates its table if that
// is missing.
func New(ctx context.Context, b *bus.Bus, db *sql.DB, kind Dialect, config Config) (*Inbox, error) {
	return NewAdapted(ctx, b, db, kind, config, nil)
}

// NewAdapted is [New] for adapters such as package pgxinbox. Handlers run in
// begin's transactions, which are on db's database, or in db's own if it is nil.
func NewAdapted(ctx context.Context, b *bus.Bus, db *sql.DB, kind Dialect, config Config, begin Begin) (*Inbox, error) {
	config.Window = cmp.Or(config.Window, 14*24*time.Hour)
	table, err := newTable(kind, config.TablePrefix)
	switch {
	case err != nil:
	case b == nil || db == nil:
		err = errors.New("the bus or the database is nil")
	case config.Window < 0:
		err = fmt.Errorf("the Window is %v, and must not be negative", config.Window)
	case config.Outbox != nil && config.Outbox.Bus() != b:
		err = errors.New("the Outbox belongs to another bus")
	default:
		err = table.schema.Migrate(ctx, db)
	}
	if err != nil {
		return nil, fmt.Errorf("inbox: %w", err)
	}
	in := &Inbox{bus: b, db: sqldb.Dialect(kind).Use(db), config: config, table: table, begin: begin}
	if begin == nil {
		in.begin = in.beginSQL
	}
	if kind == SQLite {
		in.turn = make(chan struct{}, 1)
	}
	// An isolation level that the database lacks would otherwise look like an outage.
	_, tx, err := in.begin(ctx)
	if err != nil {
		return nil, fmt.Errorf("inbox: %w", sqldb.Classify(ctx, err))
	}
	_ = tx.Rollback()
	staging.WarnOfFlaw(ctx, b, in.db)
	return in, nil
}

// Schema returns the SQL that creates the table, for those who run their own
// migrations.
func Schema(kind Dialect, config Config) (string, error) {
	table, err := newTable(kind, config.TablePrefix)
	if err != nil {
		return "", fmt.Errorf("inbox: %w", err)
	}
	return table.schema.Script(), nil
}

type txKey struct{}

// Tx returns the transaction of the handler whose context this is, or nil if
// its endpoint has no inbox. The inbox commits it if the handler returns nil,
// and rolls it back otherwise. A whole batch shares one.
func Tx(ctx context.Context) *sql.Tx {
	tx, _ := ctx.Value(txKey{}).(*sql.Tx)
	return tx
}

// Dropped counts the repeats that the inbox has dropped since New.
func (in *Inbox) Dropped() int64 { return in.dropped.Load() }
