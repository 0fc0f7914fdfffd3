// Package staging is what the outbox and the spool share: fitted messages in
// sqlqueue's tables, one queue for each destination, and the relay that forwards
// them.
package staging

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/sqlqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/ledger"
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
	bus    *bus.Bus
	db     *sql.DB
	config Config
	prefix string
	queues *sqlqueue.Transport
	schema sqldb.Schema
	insert string
	// id is made with the tables, so that no two outboxes share a mark.
	id string
}

const (
	// toHeader carries a row's address. The relay takes it off.
	toHeader = wire.Prefix + "to"
	// readyQueue never has a row. It shows that sqlqueue's tables are there.
	readyQueue  = "outbox"
	tableSuffix = "outbox_"
)

// New checks the settings, and does no I/O.
func New(b *bus.Bus, db *sql.DB, config Config) (*Table, error) {
	config.TablePrefix = cmp.Or(config.TablePrefix, "claimbus_")
	config.Lease = cmp.Or(config.Lease, 30*time.Second)
	config.Poll = cmp.Or(config.Poll, 200*time.Millisecond)
	if config.Poll < 0 {
		return nil, fmt.Errorf("the Poll is %v, and must not be negative", config.Poll)
	}
	t := &Table{bus: b, db: db, config: config, prefix: config.TablePrefix + tableSuffix}
	var err error
	t.queues, err = sqlqueue.New(db, sqlqueue.Dialect(config.Dialect), sqlqueue.Config{TablePrefix: t.prefix, Lease: config.Lease})
	if err != nil {
		return nil, err
	}
	d := dialects[config.Dialect]
	t.schema = sqldb.Schema{Dialect: config.Dialect, Component: t.prefix + "relay", Steps: []string{t.named(d.schema)}}
	t.insert = t.named(d.insert)
	return t, nil
}

// Prepare creates the tables if they are missing, and otherwise only reads.
func (t *Table) Prepare(ctx context.Context) error {
	_, err := t.queues.Ready(ctx, readyQueue)
	if err != nil {
		err = t.queues.Declare(ctx, readyQueue, nil)
	}
	if err == nil {
		err = t.schema.Migrate(ctx, t.db)
	}
	if err != nil {
		return err
	}
	return sqldb.Classify(ctx, t.db.QueryRowContext(ctx, t.named("SELECT id FROM @identity")).Scan(&t.id))
}

// Script is the SQL that does what Prepare does.
func (t *Table) Script() (string, error) {
	plan, err := t.queues.Topology(readyQueue, nil)
	var script strings.Builder
	for _, resource := range plan {
		script.WriteString(strings.TrimSpace(resource.Settings["sql"]) + "\n")
	}
	return script.String() + t.schema.Script(), err
}

// Row is a message that is ready to store.
type Row struct {
	Frame    []byte
	queue    databus.Destination
	hasBlobs bool
}

// NewRow frames a message, and makes sure that a mark holds its blobs.
func (t *Table) NewRow(ctx context.Context, m bus.Staged) (Row, error) {
	e := transport.Envelope(m.Envelope)
	e.Headers = map[string]string{toHeader: m.To.String()}
	maps.Copy(e.Headers, m.Envelope.Headers)
	row := Row{Frame: transport.Frame(&e), queue: m.Destination, hasBlobs: !m.Folder.IsZero()}
	if !row.hasBlobs {
		return row, nil
	}
	return row, t.bus.Ledger().EnsureMark(ctx, m.Destination, t.holder())
}

// addressOf reads a row's address.
func addressOf(e *transport.Envelope) (transport.Address, error) {
	kind, name, _ := strings.Cut(e.Headers[toHeader], " ")
	if kind != "queue" && kind != "topic" {
		return transport.Address{}, errors.New("the row has no address")
	}
	return transport.Address{Name: name, Topic: kind == "topic"}, nil
}

var errOtherDatabase = errors.New("the transaction is not on the outbox's database")

// Insert stores rows in tx, and uses no other connection.
func (t *Table) Insert(ctx context.Context, tx *sql.Tx, rows ...Row) error {
	exec := func(args ...any) (sql.Result, error) { return tx.ExecContext(ctx, t.insert, args...) }
	if len(rows) > 1 {
		prepared, err := tx.PrepareContext(ctx, t.insert)
		if err != nil {
			return sqldb.Classify(ctx, err)
		}
		defer prepared.Close()
		exec = func(args ...any) (sql.Result, error) { return prepared.ExecContext(ctx, args...) }
	}
	for _, row := range rows {
		if row.hasBlobs {
			if err := t.announce(ctx, tx); err != nil {
				return sqldb.Classify(ctx, err)
			}
		}
		result, err := exec(string(row.queue), row.Frame, t.id)
		if sqldb.Undefined(err) {
			return fmt.Errorf("%w: %w", errOtherDatabase, err)
		} else if err != nil {
			return sqldb.Classify(ctx, err)
		}
		if stored, err := result.RowsAffected(); err != nil || stored == 0 {
			return cmp.Or(err, errOtherDatabase)
		}
	}
	return nil
}

// Backlog is the rows that wait for one destination, leased or not.
type Backlog struct {
	Destination databus.Destination
	Messages    int
	Oldest      time.Time // when the first was sent; zero if it cannot be read
}

// Backlogs reads the whole table.
func (t *Table) Backlogs(ctx context.Context) (backlogs []Backlog, err error) {
	err = t.query(ctx, backlogQuery, func(rows *sql.Rows) error {
		var b Backlog
		var frame []byte
		err := rows.Scan(&b.Destination, &b.Messages, &frame)
		e, _, _ := transport.Unframe(frame)
		b.Oldest = wire.Read(e.Headers).Sent
		backlogs = append(backlogs, b)
		return err
	})
	return backlogs, err
}

func (t *Table) query(ctx context.Context, query string, scan func(*sql.Rows) error) error {
	rows, err := t.db.QueryContext(ctx, t.named(query))
	if err != nil {
		return sqldb.Classify(ctx, err)
	}
	defer rows.Close()
	for err == nil && rows.Next() {
		err = scan(rows)
	}
	return sqldb.Classify(ctx, cmp.Or(err, rows.Err()))
}

func (t *Table) holder() ledger.Holder { return ledger.Outbox(t.id) }
