package kafka

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
	"github.com/claimbus/claimbus/bus/internal/offsets"
	"github.com/claimbus/claimbus/bus/transport"
)

// A reply queue is a topic with one partition and no group. The registry says when it lapses.

// CreateReplyQueue implements [transport.ReplyHost].
func (t *Transport) CreateReplyQueue(ctx context.Context, queue string, life time.Duration) error {
	if err := t.checkNames(queue); err != nil {
		return err
	}
	if _, err := t.ensure(ctx, t.registryPlan()); err != nil {
		return err
	}
	// First, so that no crash leaves a topic that nobody sweeps.
	if err := t.record(ctx, map[string]any{replyPrefix + queue: cloudqueue.LapseAfter(life)}); err != nil {
		return err
	}
	// Its process reads each reply at once, or the queue lapses.
	_, err := t.ensure(ctx, plan{queue, 1, settings{"cleanup.policy": "delete", "retention.ms": milliseconds(max(time.Hour, 2*life))}})
	return err
}

// RenewReplyQueue implements [transport.ReplyHost].
func (t *Transport) RenewReplyQueue(ctx context.Context, queue string, life time.Duration) error {
	if _, err := t.lookUp(ctx, queue); err != nil {
		return err
	}
	return t.record(ctx, map[string]any{replyPrefix + queue: cloudqueue.LapseAfter(life)})
}

// RemoveReplyQueue implements [transport.ReplyHost].
func (t *Transport) RemoveReplyQueue(ctx context.Context, queue string) error {
	t.mu.Lock()
	delete(t.replies, queue)
	t.mu.Unlock()
	if err := t.deleteTopic(ctx, queue); err != nil {
		return err
	}
	return unless(t.record(ctx, map[string]any{replyPrefix + queue: nil}), transport.ErrNoRoute)
}

// SweepReplyQueues implements [transport.ReplySweeper].
func (t *Transport) SweepReplyQueues(ctx context.Context) error {
	known, err := t.facts(ctx)
	for _, queue := range known.under(replyPrefix) {
		var lapses string
		if json.Unmarshal([]byte(known[replyPrefix+queue]), &lapses) == nil && transport.IsReplyQueue(queue) && cloudqueue.HasLapsed(lapses) {
			err = errors.Join(err, t.RemoveReplyQueue(ctx, queue))
		}
	}
	return err
}

func (t *Transport) keepReplyProgress(queue string, p offsets.Progress) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.replies[queue] = p
}
