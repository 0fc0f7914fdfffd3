package sqlqueue

import (
	"context"
	"time"
)

// CreateReplyQueue implements [transport.ReplyHost].
func (t *Transport) CreateReplyQueue(ctx context.Context, queue string, life time.Duration) error {
	if t.open.Err() != nil {
		return errClosed
	}
	return aboutQueue(queue, t.table.CreateReplyQueue(ctx, queue, life))
}

// RenewReplyQueue implements [transport.ReplyHost].
func (t *Transport) RenewReplyQueue(ctx context.Context, queue string, life time.Duration) error {
	if err := t.check(ctx); err != nil {
		return aboutQueue(queue, err)
	}
	return aboutQueue(queue, t.table.RenewReplyQueue(ctx, queue, life))
}

// RemoveReplyQueue implements [transport.ReplyHost].
func (t *Transport) RemoveReplyQueue(ctx context.Context, queue string) error {
	return aboutQueue(queue, t.ifTables(ctx, func() error { return t.table.RemoveReplyQueue(ctx, queue) }))
}

// SweepReplyQueues implements [transport.ReplySweeper].
func (t *Transport) SweepReplyQueues(ctx context.Context) error {
	return t.ifTables(ctx, func() error { return t.table.SweepReplyQueues(ctx) })
}
