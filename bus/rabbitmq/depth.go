package rabbitmq

import (
	"context"
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus/transport"
)

// Depth implements [transport.Measurer]. AMQP tells neither what is in flight nor
// a message's age, short of delivering it.
func (t *Transport) Depth(ctx context.Context, queue string) (transport.Depth, error) {
	d := transport.Depth{InFlight: transport.Unknown}
	if err := checkNames(queue); err != nil {
		return d, err
	}
	q, err := t.measure(ctx, queue)
	if err != nil {
		return d, err
	}
	d.Waiting = int64(q.Messages)
	d.Consumers = int64(q.Consumers)
	for _, step := range delaySteps {
		q, err := t.measure(ctx, delayQueueName(queue, step))
		if err != nil && !errors.Is(err, transport.ErrNoRoute) {
			d.Delayed = transport.Unknown
			break
		}
		d.Delayed += int64(q.Messages)
	}
	return d, nil
}

func (t *Transport) measure(ctx context.Context, queue string) (amqp.Queue, error) {
	var q amqp.Queue
	err := t.control(ctx, func(ch *amqp.Channel) (err error) {
		q, err = lookUp(ch, queue)
		return err
	})
	if err != nil {
		return amqp.Queue{}, err // the call may still be writing to q
	}
	return q, nil
}
