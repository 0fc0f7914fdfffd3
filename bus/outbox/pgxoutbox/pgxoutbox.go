// Package pgxoutbox is package outbox for programs that use pgx without
// database/sql. The two use the same tables, and can be mixed.
package pgxoutbox

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/internal/pgxtx"
	"github.com/claimbus/claimbus/bus/outbox"
)

// Config sets up an [Outbox]. Zero values are safe defaults.
type Config = outbox.Config

// Outbox keeps a bus's messages in PostgreSQL until [Outbox.Relay] forwards
// them. It is safe for concurrent use, and needs no closing.
type Outbox struct{ box *outbox.Outbox }

// New returns the outbox in pool's database, and creates its tables if they are
// missing. Call it before you open a transaction.
func New(ctx context.Context, b *bus.Bus, pool *pgxpool.Pool, config Config) (*Outbox, error) {
	if pool == nil {
		return nil, errors.New("outbox: the pool is nil")
	}
	db := stdlib.OpenDBFromPool(pool) // which keeps no connection of its own
	box, err := outbox.New(ctx, b, db, outbox.Postgres, config)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &Outbox{box}, nil
}

// Send is [outbox.Outbox.Send].
func (o *Outbox) Send(ctx context.Context, tx pgx.Tx, queue string, body any, options ...bus.SendOption) (id string, err error) {
	return o.Bus().Send(o.Within(ctx, tx), queue, body, options...)
}

// Publish is [outbox.Outbox.Publish].
func (o *Outbox) Publish(ctx context.Context, tx pgx.Tx, topic string, body any, options ...bus.SendOption) (id string, err error) {
	return o.Bus().Publish(o.Within(ctx, tx), topic, body, options...)
}

// SendBatch is [outbox.Outbox.SendBatch].
func (o *Outbox) SendBatch(ctx context.Context, tx pgx.Tx, queue string, bodies []any, options ...bus.SendOption) (id string, err error) {
	return o.Bus().SendBatch(o.Within(ctx, tx), queue, bodies, options...)
}

// Within is [outbox.Outbox.Within].
func (o *Outbox) Within(ctx context.Context, tx pgx.Tx) context.Context {
	if tx == nil {
		return o.box.WithinAdapted(ctx, nil)
	}
	return o.box.WithinAdapted(ctx, pgxtx.New(ctx, tx))
}

// Relay is [outbox.Outbox.Relay].
func (o *Outbox) Relay(ctx context.Context) error { return o.box.Relay(ctx) }

// Backlogs is [outbox.Outbox.Backlogs].
func (o *Outbox) Backlogs(ctx context.Context) ([]outbox.Backlog, error) { return o.box.Backlogs(ctx) }

// Bus returns the bus whose messages the outbox keeps.
func (o *Outbox) Bus() *bus.Bus { return o.box.Bus() }

// SQL returns the same outbox for database/sql's transactions.
func (o *Outbox) SQL() *outbox.Outbox { return o.box }
