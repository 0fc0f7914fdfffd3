// Package staging is what the outbox and the spool share: fitted messages that
// wait in a [queuetable.Outbox], and the relay that forwards them.
//
// The relay gives a turn to each destination that has ready rows. A turn leases
// rows in batches, forwards them through the bus, and deletes those that the
// broker accepted. Four things must stay true:
//
//   - A row is deleted only once the broker has it.
//   - A row with a group is forwarded only once the broker has all ahead of it.
//   - A destination, a group or a row that is refused holds up no other.
//   - A row's blobs are held by a mark for as long as the row exists.
package staging

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/internal/queuetable"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/ledger"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// Config sets up a [Table]. Zero values are the defaults.
type Config struct {
	Dialect     sqldb.Dialect
	TablePrefix string
	Lease, Poll time.Duration
}

// Table is one outbox.
type Table struct {
	bus     *bus.Bus
	ledger  *ledger.Ledger
	config  Config
	rows    *queuetable.Outbox
	holder  atomic.Pointer[ledger.Holder] // of its marks
	adopted atomic.Bool                   // whether it has, as a copy, taken over the rows
}

type (
	// Row is a message that is ready to store.
	Row = queuetable.Row
	// Backlog is the rows that wait for one destination.
	Backlog = queuetable.Backlog
)

// toHeader carries a row's address. The relay takes it off.
const toHeader = wire.Prefix + "to"

// replyKind stands for "queue" in the address of a reply. A relay of version 1
// would declare the queue of a caller that has gone. It leaves such a row alone.
const replyKind = "reply"

// New checks the settings, and does no I/O.
func New(b *bus.Bus, db *sql.DB, config Config) (*Table, error) {
	config.TablePrefix = cmp.Or(config.TablePrefix, "claimbus_")
	config.Lease = min(cmp.Or(config.Lease, 30*time.Second), longestLease)
	config.Poll = cmp.Or(config.Poll, 200*time.Millisecond)
	if config.Poll < 0 {
		return nil, fmt.Errorf("the Poll is %v, and must not be negative", config.Poll)
	}
	rows, err := queuetable.NewOutbox(db, config.Dialect, config.TablePrefix, config.Lease)
	if err != nil {
		return nil, err
	}
	t := &Table{bus: b, config: config, rows: rows}
	if b != nil { // a table with no bus only prints its schema
		t.ledger = ledger.Of(b.DataBus())
	}
	return t, nil
}

// longestLease is as good as for ever, and can be doubled.
const longestLease = 100 * 365 * 24 * time.Hour

// Prepare creates the tables if they are missing, and otherwise only reads.
func (t *Table) Prepare(ctx context.Context) error {
	if err := t.rows.Prepare(ctx); err != nil {
		return err
	}
	WarnOfFlaw(ctx, t.bus, t.DB())
	_, err := t.locate(ctx)
	return err
}

// WarnOfFlaw logs what could make a database lose data.
func WarnOfFlaw(ctx context.Context, b *bus.Bus, db *sqldb.DB) {
	// A database that does not answer fails the caller's next call.
	if flaw, _ := db.Flaw(ctx); flaw != nil {
		b.Logger().Warn("claimbus: the database can lose data", "problem", flaw.Problem, "fix", flaw.Fix)
	}
}

// Script is the SQL that does what Prepare does.
func (t *Table) Script() string { return t.rows.Script() }

// OrderScript is the part of Script that messages with a group need.
func (t *Table) OrderScript() string { return t.rows.OrderScript() }

// DB returns the database, for a transaction in which to insert.
func (t *Table) DB() *sqldb.DB { return t.rows.DB() }

// NewRow frames a message, and makes sure that a mark holds its blobs.
func (t *Table) NewRow(ctx context.Context, m bus.Staged) (Row, error) {
	e := m.Envelope
	e.Headers = map[string]string{}
	maps.Copy(e.Headers, m.Envelope.Headers)
	e.Headers[toHeader] = m.To.String()
	if e.Headers[wire.ReplyHeader] != "" || m.Destination == wire.Replies {
		e.Headers[toHeader] = replyKind + " " + m.To.Name
	}
	row := Row{Frame: transport.Frame(&e), Queue: string(m.Destination), Group: e.Headers[transport.GroupHeader], HasBlobs: !m.Folder.IsZero()}
	if !row.HasBlobs {
		return row, nil
	}
	return row, t.ledger.EnsureMark(ctx, m.Destination, *t.holder.Load())
}

// addressOf reads a row's address.
func addressOf(e *transport.Envelope) (transport.Address, error) {
	kind, name, _ := strings.Cut(e.Headers[toHeader], " ")
	if kind != "queue" && kind != "topic" && kind != replyKind {
		return transport.Address{}, errors.New("the row has no address")
	}
	return transport.Address{Name: name, Topic: kind == "topic"}, nil
}

// Insert stores a row in tx, and uses no other connection.
func (t *Table) Insert(ctx context.Context, tx sqldb.Execer, row Row) error {
	return t.rows.Put(ctx, tx, row)
}

// Backlogs reads the whole table.
func (t *Table) Backlogs(ctx context.Context) ([]Backlog, error) { return t.rows.Backlogs(ctx) }
