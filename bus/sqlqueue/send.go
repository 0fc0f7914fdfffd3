package sqlqueue

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"slices"

	"github.com/claimbus/claimbus/bus/internal/queuetable"
	"github.com/claimbus/claimbus/bus/transport"
)

// Send stores the messages in one transaction.
func (t *Transport) Send(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	rows := queuetable.NewBatch(msgs, t.config.MaxMessageSize)
	defer rows.Free()
	for i := range msgs {
		errs[i] = rows.Add(&msgs[i], t.config.MaxMessageSize)
	}
	if rows.Len() == 0 {
		return
	}
	err := about(to, t.send(ctx, to, rows))
	for i := range msgs {
		errs[i] = cmp.Or(errs[i], err)
	}
}

func (t *Transport) send(ctx context.Context, to transport.Address, rows *queuetable.Batch) error {
	if err := t.checkSend(ctx, to); err != nil {
		return err
	}
	if err := t.table.Insert(ctx, to, rows); err != nil {
		return err
	}
	t.watcher.stored(to)
	return nil
}

func (t *Transport) checkSend(ctx context.Context, to transport.Address) error {
	if t.open.Err() != nil {
		return errClosed
	}
	return cmp.Or(ctx.Err(), checkNames(to.Name))
}

// Enqueue stores any number of messages in tx, a transaction on the transport's
// database, so that they are sent if and when it commits. The queue must have
// been declared. After an error, roll tx back.
//
// The envelopes are stored as they are, and one over the size limit is refused.
// Package outbox sends any value in a transaction, and fits it first.
func (t *Transport) Enqueue(ctx context.Context, tx *sql.Tx, to transport.Address, msgs ...transport.Outgoing) error {
	if err := t.checkSend(ctx, to); err != nil {
		return about(to, err)
	}
	for part := range slices.Chunk(msgs, t.Caps().MaxBatch) {
		if err := t.enqueue(ctx, tx, to, part); err != nil && !errors.Is(err, transport.ErrNoSubscriber) {
			return about(to, err)
		}
	}
	return nil
}

func (t *Transport) enqueue(ctx context.Context, tx *sql.Tx, to transport.Address, msgs []transport.Outgoing) error {
	rows := queuetable.NewBatch(msgs, t.config.MaxMessageSize)
	defer rows.Free()
	for i := range msgs {
		if err := rows.Add(&msgs[i], t.config.MaxMessageSize); err != nil {
			return err
		}
	}
	return t.table.InsertIn(ctx, tx, to, rows)
}
