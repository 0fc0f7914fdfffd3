package memqueue

import (
	"context"
	"time"
)

// CreateReplyQueue implements [transport.ReplyHost].
func (t *Transport) CreateReplyQueue(ctx context.Context, queue string, life time.Duration) error {
	return t.locked(ctx, func() error {
		t.broker.declare(queue, nil)
		t.broker.queues[queue].lapses = time.Now().Add(life)
		return nil
	})
}

// RenewReplyQueue implements [transport.ReplyHost].
func (t *Transport) RenewReplyQueue(ctx context.Context, queue string, life time.Duration) error {
	return t.locked(ctx, func() error {
		q, err := t.broker.queue(queue)
		if err == nil {
			q.lapses = time.Now().Add(life)
		}
		return err
	})
}

// RemoveReplyQueue implements [transport.ReplyHost].
func (t *Transport) RemoveReplyQueue(ctx context.Context, queue string) error {
	return t.Remove(ctx, queue)
}

// SweepReplyQueues implements [transport.ReplySweeper].
func (t *Transport) SweepReplyQueues(ctx context.Context) error {
	return t.locked(ctx, func() error {
		for name, q := range t.broker.queues {
			if !q.lapses.IsZero() && time.Now().After(q.lapses) {
				t.broker.remove(name)
			}
		}
		return nil
	})
}
