package queuetable

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// Insert stores messages in a queue, or in each queue that subscribes to a
// topic. It fails as [transport.Transport.Send] does.
func (t *Table) Insert(ctx context.Context, to transport.Address, rows *Batch) error {
	if !t.checked.Load() {
		if err := t.Check(ctx); err != nil {
			return unrouted(to, err)
		}
	}
	var routed bool
	err := t.db.Write(ctx, sqldb.Adds, func(q sqldb.Querier) (err error) {
		routed, err = t.dialect.insert(ctx, q, targets(to), to.Name, rows)
		return err
	})
	if sqldb.MaybeCommitted(err) {
		return fmt.Errorf("%w: %w", transport.ErrOutcomeUnknown, classify(ctx, err))
	}
	if err == nil && !routed {
		return noTarget(to)
	}
	return classify(ctx, err)
}

// InsertIn is Insert in a caller's transaction. It uses no other connection.
func (t *Table) InsertIn(ctx context.Context, tx *sql.Tx, to transport.Address, rows *Batch) error {
	if err := t.checkOnce(ctx, tx); err != nil {
		return unrouted(to, classify(ctx, err))
	}
	routed, err := t.dialect.insert(ctx, tx, targets(to), to.Name, rows)
	if err == nil && !routed {
		return noTarget(to)
	}
	return classify(ctx, err)
}

func targets(to transport.Address) string {
	if to.Topic {
		return "SELECT queue FROM @subscriptions WHERE topic = $1"
	}
	return "SELECT name AS queue FROM @queues WHERE name = $1"
}

func noTarget(to transport.Address) error {
	if to.Topic {
		return transport.ErrNoSubscriber
	}
	return transport.ErrNoRoute
}

// unrouted explains a failed check: where there are no tables, nobody subscribes.
func unrouted(to transport.Address, err error) error {
	if to.Topic && errors.Is(err, sqldb.ErrNoSchema) {
		return transport.ErrNoSubscriber
	}
	return err
}
