package queuetable

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// A reply queue is an ordinary one, with one more row among the messages. That
// row stands under the queue's name and lapseSuffix, which nobody reads, and its
// visible_at is when the queue lapses. So the schema stays at version 1.
const lapseSuffix = ".lapses"

// amongReplies narrows a search of the messages to a range of their index.
const amongReplies = "queue > '" + transport.ReplyQueuePrefix + "' AND queue < '" + transport.ReplyQueuePrefix + "g'"

// fromNow is the time that lies the milliseconds in $1 ahead.
func (t *Table) fromNow() string {
	if t.db.Dialect == sqldb.Postgres {
		return t.dialect.now + " + $1::bigint * interval '1 millisecond'"
	}
	return t.dialect.now + " + $1"
}

// CreateReplyQueue creates the tables too, where they are missing.
func (t *Table) CreateReplyQueue(ctx context.Context, queue string, life time.Duration) error {
	if err := t.dialect.schema.Migrate(ctx, t.db.Pool); err != nil {
		return err
	}
	return t.transact(ctx,
		statement{"INSERT INTO @queues VALUES ($1) ON CONFLICT DO NOTHING", []any{queue}},
		statement{"DELETE FROM @messages WHERE queue = $1", []any{queue + lapseSuffix}},
		statement{"INSERT INTO @messages (visible_at, queue, frame) VALUES (" + t.fromNow() + ", $2, $3)", []any{milliseconds(life), queue + lapseSuffix, []byte{0}}})
}

// RenewReplyQueue puts off the time at which a reply queue lapses.
func (t *Table) RenewReplyQueue(ctx context.Context, queue string, life time.Duration) error {
	err := t.transact(ctx, statement{"UPDATE @messages SET visible_at = " + t.fromNow() + " WHERE queue = $2", []any{milliseconds(life), queue + lapseSuffix}})
	if err == nil {
		_, err = t.NextDue(ctx, queue) // which finds out whether it exists
	}
	return err
}

// RemoveReplyQueue deletes a reply queue and its rows.
func (t *Table) RemoveReplyQueue(ctx context.Context, queue string) error {
	return t.transact(ctx,
		statement{"DELETE FROM @queues WHERE name = $1", []any{queue}},
		statement{"DELETE FROM @messages WHERE queue IN ($1, $2)", []any{queue, queue + lapseSuffix}})
}

// SweepReplyQueues removes the reply queues that have lapsed, and any reply that
// was stored just as its queue went.
func (t *Table) SweepReplyQueues(ctx context.Context) error {
	found, err := t.names(ctx, t.named("SELECT DISTINCT queue FROM @messages WHERE "+amongReplies+
		" AND visible_at <= "+t.dialect.now+" AND NOT EXISTS (SELECT 1 FROM @queues WHERE name = queue)"))
	for _, name := range found {
		if queue := strings.TrimSuffix(name, lapseSuffix); transport.IsReplyQueue(queue) {
			err = errors.Join(err, t.RemoveReplyQueue(ctx, queue))
		}
	}
	return err
}
