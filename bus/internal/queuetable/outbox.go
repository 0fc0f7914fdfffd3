package queuetable

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// Outbox is a table with one queue for each destination. Its rows are stored in
// the user's transactions, and need no declared queue.
type Outbox struct {
	*Table
	schema                sqldb.Schema // of what it adds to a Table
	insert, insertInOrder string
	// noOrder says why Prepare could not create what order needs.
	noOrder error
	// id is made with the tables. Prepare reads it.
	id string
}

const (
	// OutboxSuffix follows the user's table prefix.
	OutboxSuffix = "outbox_"
	// readyQueue never has a row. Some programs look for it to see that the tables are there.
	readyQueue = "outbox"
	// locationRow starts the names of the rows of @queues that record a location.
	// That is the one table to which a relay may add.
	locationRow = "location "
	// orderedQueue starts the name of a destination's second queue, for the rows
	// that have a group. The others thus cost nothing more, and need no lines.
	orderedQueue = "ordered "
)

// NewOutbox checks the settings, and does no I/O.
func NewOutbox(pool *sql.DB, kind sqldb.Dialect, prefix string, lease time.Duration) (*Outbox, error) {
	t, err := New(pool, kind, prefix+OutboxSuffix, lease)
	if err != nil {
		return nil, err
	}
	d := outboxDialects[kind]
	schema := sqldb.Schema{Dialect: kind, Component: t.prefix + "relay", Steps: []string{t.named(d.schema)}}
	t.order.schema.Steps[0] += t.named(d.commitOrder)
	return &Outbox{Table: t, schema: schema, insert: t.named(d.insert), insertInOrder: t.named(d.insertInOrder)}, nil
}

// Prepare creates the tables if they are missing, and otherwise only reads.
func (o *Outbox) Prepare(ctx context.Context) error {
	err := o.Table.Check(ctx)
	if errors.Is(err, sqldb.ErrNoSchema) {
		err = o.Declare(ctx, readyQueue, nil)
	}
	if err != nil {
		return err
	}
	if err := o.schema.Migrate(ctx, o.db.Pool); err != nil {
		return err
	}
	o.noOrder = o.PrepareOrder(ctx) // only a send with a group needs it
	return o.scan(ctx, o.named("SELECT id FROM @identity"), nil, &o.id)
}

// Reader keeps order if the queue's rows have groups.
func (o *Outbox) Reader(queue string) *Reader {
	if InOrder(queue) {
		return o.batchOrderedReader(queue)
	}
	return o.Table.Reader(queue)
}

// InOrder reports whether the rows of an outbox's queue have groups.
func InOrder(queue string) bool { return strings.HasPrefix(queue, orderedQueue) }

// Script is the SQL that does what Prepare does.
func (o *Outbox) Script() string {
	var script strings.Builder
	for _, resource := range o.Topology(readyQueue, nil) {
		script.WriteString(strings.TrimSpace(resource.Settings["sql"]) + "\n")
	}
	return script.String() + o.schema.Script() + o.OrderScript()
}

// ID is random, and the same in a copy of the database.
func (o *Outbox) ID() string { return o.id }

// Check is [Table.Check] for all of the outbox's tables.
func (o *Outbox) Check(ctx context.Context) error {
	if err := o.db.Read(ctx, func(q sqldb.Querier) error { return o.schema.Check(ctx, q) }); err != nil {
		return classify(ctx, err)
	}
	return o.Table.Check(ctx)
}

// Row is a message to store in an outbox.
type Row struct {
	Queue    string
	Group    string
	Frame    []byte
	HasBlobs bool
}

var errOtherDatabase = errors.New("the transaction is not on the outbox's database")

// Put stores a row in tx, and uses no other connection.
func (o *Outbox) Put(ctx context.Context, tx sqldb.Execer, row Row) error {
	if row.HasBlobs && o.db.Dialect == sqldb.Postgres {
		// This shows CommittedBy the hour until tx ends. The lock is shared, so nothing waits.
		_, err := tx.ExecContext(ctx, "SELECT pg_advisory_xact_lock_shared($1::int, $2::int)", o.lockClass(), int64(layout.HourOf(time.Now())))
		if err != nil {
			return sqldb.Classify(ctx, err)
		}
	}
	query, args := o.insert, []any{row.Queue, row.Frame, o.id}
	if row.Group != "" {
		query = o.insertInOrder
		args[0] = orderedQueue + row.Queue
		if o.db.Dialect == sqldb.Postgres {
			args = append(args, commitLockOf(row))
		}
	}
	stored, err := sqldb.Changed(tx.ExecContext(ctx, query, args...))
	switch {
	case sqldb.Undefined(err):
		return fmt.Errorf("%w: %w", errOtherDatabase, err)
	case err == nil && stored == 0 && row.Group != "" && o.noOrder != nil:
		return fmt.Errorf("a message with a group needs additions to the outbox's tables: "+
			"call outbox.New once as their owner, or run the SQL from outbox.OrderSchema: %w", o.noOrder)
	case err == nil && stored == 0:
		return errOtherDatabase
	}
	return sqldb.Classify(ctx, err)
}

// commitLockOf returns the bit that stands for a row's group.
func commitLockOf(row Row) int64 {
	return 1 << (xxh3.HashString(row.Queue+"\x00"+row.Group) % commitLocks)
}

func (o *Outbox) lockClass() int64 { return int64(xxh3.HashString(o.id) >> 33) }

// CommittedBy returns a time before which no open transaction stored a row with blobs.
func (o *Outbox) CommittedBy(ctx context.Context) (time.Time, error) {
	now := time.Now()
	if o.db.Dialect == sqldb.SQLite {
		// A write waits for the one transaction that can have written.
		return now, o.transact(ctx, statement{query: "DELETE FROM @identity WHERE id IS NULL"})
	}
	var hour sql.Null[layout.Hour]
	err := o.scan(ctx, `SELECT min(objid::bigint) FROM pg_locks
		WHERE locktype = 'advisory' AND objsubid = 2 AND classid::bigint = $1`, []any{o.lockClass()}, &hour)
	if start := (hour.V - 1).End(); hour.Valid && start.Before(now) {
		return start, err
	}
	return now, err
}

// Waiting lists the queues that have a ready row.
func (o *Outbox) Waiting(ctx context.Context) ([]string, error) {
	return o.names(ctx, o.named(outboxDialects[o.db.Dialect].waiting))
}

// Backlog is the rows of one destination, leased or not.
type Backlog struct {
	Destination databus.Destination
	Messages    int
	Oldest      time.Time // when the first was sent; zero if it cannot be read
}

// Backlogs reads the whole table.
func (o *Outbox) Backlogs(ctx context.Context) ([]Backlog, error) {
	byQueue, err := o.backlogsByQueue(ctx)
	return byDestination(byQueue), err
}

// SureBacklogs is Backlogs whose times are never too late. PostgreSQL numbers the
// rows with groups as they commit, so the first need not have been sent first.
func (o *Outbox) SureBacklogs(ctx context.Context) ([]Backlog, error) {
	byQueue, err := o.backlogsByQueue(ctx)
	for i, b := range byQueue {
		if queue := string(b.Destination); err == nil && InOrder(queue) && o.db.Dialect == sqldb.Postgres {
			byQueue[i].Oldest, err = o.earliestSend(ctx, queue)
		}
	}
	return byDestination(byQueue), err
}

func (o *Outbox) backlogsByQueue(ctx context.Context) (backlogs []Backlog, err error) {
	err = o.db.Read(ctx, func(q sqldb.Querier) error {
		backlogs = nil
		return sqldb.EachRow(ctx, q, o.named(backlogQuery), nil, func(rows *sql.Rows) error {
			var b Backlog
			var frame sql.RawBytes
			err := rows.Scan(&b.Destination, &b.Messages, &frame)
			b.Oldest = stateOf(frame).Sent
			backlogs = append(backlogs, b)
			return err
		})
	})
	return backlogs, sqldb.Classify(ctx, err)
}

// byDestination adds up the two queues of each destination.
func byDestination(byQueue []Backlog) []Backlog {
	sums := map[databus.Destination]Backlog{}
	for _, b := range byQueue {
		b.Destination = databus.Destination(strings.TrimPrefix(string(b.Destination), orderedQueue))
		if other, found := sums[b.Destination]; found {
			b.Messages += other.Messages
			if other.Oldest.Before(b.Oldest) {
				b.Oldest = other.Oldest
			}
		}
		sums[b.Destination] = b
	}
	return slices.SortedFunc(maps.Values(sums), func(a, b Backlog) int { return cmp.Compare(a.Destination, b.Destination) })
}

// Locations lists what RecordLocation was given, here and in the databases that
// this one is a copy of.
func (o *Outbox) Locations(ctx context.Context) ([]sqldb.Location, error) {
	rows, err := o.names(ctx, o.named("SELECT name FROM @queues WHERE name LIKE '"+locationRow+"%'"))
	locations := make([]sqldb.Location, len(rows))
	for i, row := range rows {
		locations[i].ID, locations[i].Name, _ = strings.Cut(strings.TrimPrefix(row, locationRow), " ")
	}
	return locations, err
}

// RecordLocation lets a later copy of the database know where it came from.
func (o *Outbox) RecordLocation(ctx context.Context, l sqldb.Location) error {
	return o.Declare(ctx, locationRow+l.ID+" "+l.Name, nil)
}
