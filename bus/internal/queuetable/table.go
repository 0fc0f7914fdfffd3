// Package queuetable owns the rows of SQL queues. The SQL transport and the
// outbox both keep their messages here, and write no SQL of their own on them.
//
// A message is one row, and is ready when its visible_at has passed by the
// database's clock. Delays and leases both move visible_at, so one index leads
// straight to what is ready. A lease also raises the row's count of deliveries,
// and only a receipt with the present count can settle the row.
//
// order.go says how a reader keeps each group's order.
//
// Programs of other versions use the same tables at the same time. They refuse a
// schema that is newer than theirs, so what is added here must fit version 1.
//
// Every error is classified. Missing tables are a missing queue.
package queuetable

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// MaxBatch is the most messages that one statement should take.
const MaxBatch = 256

// Table is the tables that have one prefix.
type Table struct {
	db      *sqldb.DB
	prefix  string
	lease   time.Duration
	dialect dialect
	order   orderDialect
	checked atomic.Bool // whether the schema is known to be current
}

// New checks the settings, and does no I/O.
func New(pool *sql.DB, kind sqldb.Dialect, prefix string, lease time.Duration) (*Table, error) {
	newDialect, known := dialects[kind]
	switch {
	case pool == nil:
		return nil, errors.New("the database is nil")
	case !known:
		return nil, fmt.Errorf("unknown dialect %q", kind)
	case lease < time.Second:
		return nil, fmt.Errorf("the lease must be at least 1s, not %v", lease)
	}
	if err := sqldb.CheckPrefix(prefix); err != nil {
		return nil, err
	}
	return &Table{db: kind.Use(pool), prefix: prefix, lease: lease, dialect: newDialect(prefix), order: newOrderDialect(kind, prefix)}, nil
}

// DB returns the database that holds the tables.
func (t *Table) DB() *sqldb.DB { return t.db }

// Locate says where the tables lie, which differs in a copy of the database.
func (t *Table) Locate(ctx context.Context) (sqldb.Location, error) {
	return t.db.Locate(ctx, t.named("@messages"))
}

// Check reads the schema's version anew, and so notices a newer program's
// migration. With no tables, its error also matches sqldb.ErrNoSchema.
func (t *Table) Check(ctx context.Context) error {
	t.checked.Store(false)
	return classify(ctx, t.db.Read(ctx, func(q sqldb.Querier) error { return t.checkOnce(ctx, q) }))
}

func (t *Table) checkOnce(ctx context.Context, q sqldb.Querier) error {
	if t.checked.Load() {
		return nil
	}
	err := t.dialect.schema.Check(ctx, q)
	t.checked.Store(err == nil)
	return err
}

// Writable reports whether the database takes writes.
func (t *Table) Writable(ctx context.Context) (writable bool, err error) {
	err = t.scan(ctx, t.dialect.writable, nil, &writable)
	return writable, err
}

// Declare creates the tables, a queue and its subscriptions where they are missing.
func (t *Table) Declare(ctx context.Context, queue string, topics []string) error {
	if err := t.dialect.schema.Migrate(ctx, t.db.Pool); err != nil {
		return err
	}
	statements := []statement{{"INSERT INTO @queues VALUES ($1) ON CONFLICT DO NOTHING", []any{queue}}}
	// In one order, so that two processes cannot deadlock.
	for _, topic := range slices.Sorted(slices.Values(topics)) {
		statements = append(statements, statement{"INSERT INTO @subscriptions VALUES ($1, $2) ON CONFLICT DO NOTHING", []any{topic, queue}})
	}
	return t.transact(ctx, statements...)
}

// Remove deletes a queue, with its subscriptions and messages.
func (t *Table) Remove(ctx context.Context, queue string) error {
	args := []any{queue}
	err := t.transact(ctx,
		statement{"DELETE FROM @queues WHERE name = $1", args},
		statement{"DELETE FROM @subscriptions WHERE queue = $1", args},
		statement{"DELETE FROM @messages WHERE queue = $1", args})
	if err != nil {
		return err
	}
	return t.removeLocks(ctx, queue)
}

// Unsubscribe deletes a subscription.
func (t *Table) Unsubscribe(ctx context.Context, queue, topic string) error {
	return t.transact(ctx, statement{"DELETE FROM @subscriptions WHERE topic = $1 AND queue = $2", []any{topic, queue}})
}

// Subscribers lists the queues that get a topic's events.
func (t *Table) Subscribers(ctx context.Context, topic string) ([]string, error) {
	return t.names(ctx, t.named("SELECT queue FROM @subscriptions WHERE topic = $1 ORDER BY queue"), topic)
}

// Topology is what Declare creates. Each resource's "sql" setting creates it.
func (t *Table) Topology(queue string, topics []string) []transport.Resource {
	schema := t.dialect.schema
	plan := []transport.Resource{
		{Kind: "schema", Name: schema.Component, Settings: map[string]string{"sql": schema.Script()}},
		{Kind: "queue", Name: queue, Settings: map[string]string{
			"sql": fmt.Sprintf("INSERT INTO %squeues VALUES (%s) ON CONFLICT DO NOTHING;", t.prefix, sqldb.Literal(queue)),
		}},
	}
	for _, topic := range topics {
		plan = append(plan, transport.Resource{Kind: "subscription", Name: topic, Settings: map[string]string{
			"queue": queue,
			"sql":   fmt.Sprintf("INSERT INTO %ssubscriptions VALUES (%s, %s) ON CONFLICT DO NOTHING;", t.prefix, sqldb.Literal(topic), sqldb.Literal(queue)),
		}})
	}
	return plan
}

type statement struct {
	query string // with "@" for the prefix
	args  []any
}

// transact is for small changes that a full disk must not prevent.
func (t *Table) transact(ctx context.Context, statements ...statement) error {
	return classify(ctx, t.db.Transact(ctx, sqldb.Tidies, func(q sqldb.Querier) error {
		for _, s := range statements {
			if _, err := q.ExecContext(ctx, t.named(s.query), s.args...); err != nil {
				return err
			}
		}
		return nil
	}))
}

// scan reads one row. A query gives none if its queue does not exist.
func (t *Table) scan(ctx context.Context, query string, args []any, columns ...any) error {
	err := t.db.Read(ctx, func(q sqldb.Querier) error { return q.QueryRowContext(ctx, query, args...).Scan(columns...) })
	if errors.Is(err, sql.ErrNoRows) {
		return transport.ErrNoRoute
	}
	return classify(ctx, err)
}

func (t *Table) names(ctx context.Context, query string, args ...any) (names []string, err error) {
	err = t.db.Read(ctx, func(q sqldb.Querier) (err error) {
		names, err = sqldb.Column[string](ctx, q, query, args...)
		return err
	})
	return names, classify(ctx, err)
}

// classify takes missing tables for a missing queue, so that the bus declares it.
func classify(ctx context.Context, err error) error {
	if errors.Is(err, sqldb.ErrNoSchema) || sqldb.Undefined(err) {
		return fmt.Errorf("%w: %w", transport.ErrNoRoute, err)
	}
	return sqldb.Classify(ctx, err)
}

func (t *Table) named(query string) string { return named(t.prefix, query) }

// named puts the table prefix, which [New] has checked, in place of each "@".
func named(prefix, query string) string { return strings.ReplaceAll(query, "@", prefix) }

// milliseconds rounds up, so that no delay or lease ends early.
func milliseconds(d time.Duration) int64 {
	ms := max(d, 0).Milliseconds()
	if d%time.Millisecond > 0 {
		ms++
	}
	return ms
}
