package sqlqueue

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// Send stores the messages in one transaction.
func (t *Transport) Send(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	rows := newBatch(msgs, t.config.MaxMessageSize)
	defer rows.free()
	for i := range msgs {
		errs[i] = rows.add(&msgs[i], t.config.MaxMessageSize)
	}
	if rows.len() == 0 {
		return
	}
	err := explain(ctx, to, t.send(ctx, to, rows))
	for i := range msgs {
		if errs[i] == nil {
			errs[i] = err
		}
	}
}

func (t *Transport) send(ctx context.Context, to transport.Address, rows *batch) error {
	if proceed, err := t.mayInsert(ctx, t.db, to); !proceed {
		return cmp.Or(err, transport.ErrNoSubscriber)
	}
	err := t.write(ctx, func(conn *sql.Conn) (err error) {
		committing := !t.dialect.insertNeedsTx
		if committing {
			err = t.insert(ctx, conn, to, rows)
		} else {
			err = t.dialect.schema.Dialect.InTx(ctx, conn, func(tx *sql.Tx) error {
				err := t.insert(ctx, tx, to, rows)
				committing = err == nil
				return err
			})
		}
		if err != nil && committing && !errors.Is(err, transport.ErrNoRoute) && !errors.Is(err, transport.ErrNoSubscriber) && !sqldb.Refused(err) {
			return fmt.Errorf("%w: %w", transport.ErrOutcomeUnknown, err)
		}
		return err
	})
	switch {
	case err != nil:
	case !to.Topic:
		t.wake(to.Name)
	case t.config.Listen == nil: // a listener hears which queues subscribe
		t.wake(anyQueue)
	}
	return err
}

// Enqueue stores any number of messages in tx, a transaction on the transport's
// database, so that they are sent if and when it commits. The queue must have
// been declared. After an error, roll tx back.
func (t *Transport) Enqueue(ctx context.Context, tx *sql.Tx, to transport.Address, msgs ...transport.Outgoing) error {
	if proceed, err := t.mayInsert(ctx, tx, to); !proceed {
		return explain(ctx, to, err)
	}
	for part := range slices.Chunk(msgs, t.Caps().MaxBatch) {
		if err := t.enqueue(ctx, tx, to, part); err != nil && !errors.Is(err, transport.ErrNoSubscriber) {
			return explain(ctx, to, err)
		}
	}
	return nil
}

func (t *Transport) enqueue(ctx context.Context, tx *sql.Tx, to transport.Address, msgs []transport.Outgoing) error {
	rows := newBatch(msgs, t.config.MaxMessageSize)
	defer rows.free()
	for i := range msgs {
		if err := rows.add(&msgs[i], t.config.MaxMessageSize); err != nil {
			return err
		}
	}
	return t.insert(ctx, tx, to, rows)
}

// mayInsert is false without an error for a topic in a database with no tables,
// where it can have no subscriber.
func (t *Transport) mayInsert(ctx context.Context, db sqldb.Querier, to transport.Address) (bool, error) {
	if err := cmp.Or(ctx.Err(), checkNames(to.Name)); err != nil {
		return false, err
	}
	err := t.checkSchema(ctx, db)
	if to.Topic && errors.Is(err, sqldb.ErrNoSchema) {
		return false, nil
	}
	return err == nil, err
}

func (t *Transport) insert(ctx context.Context, db sqldb.Querier, to transport.Address, rows *batch) error {
	targets := "SELECT name AS queue FROM @queues WHERE name = $1"
	if to.Topic {
		targets = "SELECT queue FROM @subscriptions WHERE topic = $1"
	}
	routed, err := sqldb.Changed(t.dialect.insert(ctx, db, targets, to.Name, rows))
	switch {
	case err != nil || routed > 0:
		return err
	case to.Topic:
		return transport.ErrNoSubscriber
	}
	return transport.ErrNoRoute
}
