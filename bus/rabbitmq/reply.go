package rabbitmq

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus/transport"
)

var _ transport.ReplyHost = (*Transport)(nil)

// CreateReplyQueue implements [transport.ReplyHost]. The queue is a classic one:
// a quorum queue is slower, and its name takes up the broker's memory for ever.
// It is not exclusive, so that replies wait through a reconnection.
func (t *Transport) CreateReplyQueue(ctx context.Context, queue string, life time.Duration) error {
	return t.control(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(queue, true, false, false, false, amqp.Table{"x-queue-type": "classic", "x-expires": life.Milliseconds()})
		return err
	})
}

// RenewReplyQueue implements [transport.ReplyHost]. A look counts as use, as does
// a consumer.
func (t *Transport) RenewReplyQueue(ctx context.Context, queue string, _ time.Duration) error {
	return t.control(ctx, func(ch *amqp.Channel) error {
		_, err := lookUp(ch, queue)
		return err
	})
}

// RemoveReplyQueue implements [transport.ReplyHost].
func (t *Transport) RemoveReplyQueue(ctx context.Context, queue string) error {
	return t.control(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(queue, false, false, false)
		return err
	})
}
