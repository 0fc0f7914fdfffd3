package nats

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/natsconf"
)

// A reply queue is a consumer of a shared stream. The server removes it when it
// has been idle for its life, and its messages with it.

func (t *Transport) connectForReplies(ctx context.Context, queue string) (*natsconf.Conn, error) {
	if !transport.IsReplyQueue(queue) {
		return nil, fmt.Errorf("%.200q is not the name of a reply queue", queue)
	}
	return t.connect(ctx)
}

func (t *Transport) replyConsumerConfig(queue string, life time.Duration) jetstream.ConsumerConfig {
	config := t.newConsumer(queue, t.names.replySubject(queue))
	// The server starts the life again only when it changes.
	config.InactiveThreshold = life + rand.N(100*time.Millisecond)
	return config
}

// CreateReplyQueue implements [transport.ReplyHost].
func (t *Transport) CreateReplyQueue(ctx context.Context, queue string, life time.Duration) error {
	conn, err := t.connectForReplies(ctx, queue)
	if err != nil {
		return err
	}
	if _, err := conn.EnsureStream(ctx, sharedStream(t.names.replyStream(), t.names.replySubject("*"))); err != nil {
		return err
	}
	return ensureConsumer(ctx, conn, t.names.replyStream(), t.replyConsumerConfig(queue, life))
}

// RenewReplyQueue implements [transport.ReplyHost].
func (t *Transport) RenewReplyQueue(ctx context.Context, queue string, life time.Duration) error {
	conn, err := t.connectForReplies(ctx, queue)
	if err != nil {
		return err
	}
	return queueError(queue, putConsumer(ctx, conn, "update", t.names.replyStream(), t.replyConsumerConfig(queue, life)))
}

// RemoveReplyQueue implements [transport.ReplyHost].
func (t *Transport) RemoveReplyQueue(ctx context.Context, queue string) error {
	conn, err := t.connectForReplies(ctx, queue)
	if err != nil {
		return err
	}
	t.nextAudienceCheck.Delete(t.names.replySubject(queue))
	return deleteConsumer(ctx, conn, t.names.consumerOf(queue))
}
