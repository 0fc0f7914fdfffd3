package rabbitmq

import (
	"context"
	"errors"
	"time"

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
	d.Delayed = t.countDelayed(ctx, queue)
	return d, nil
}

// lookAgainAfter is how long a delay queue that was missing is taken to be so. Most
// never exist, and the broker logs an error for each look at one.
const lookAgainAfter = 10 * time.Minute

func (t *Transport) countDelayed(ctx context.Context, queue string) (delayed int64) {
	for _, step := range delaySteps {
		name := delayQueueName(queue, step)
		if since, missing := t.missingSince.Get(name); missing && time.Since(since) < lookAgainAfter {
			continue
		}
		q, err := t.measure(ctx, name)
		if errors.Is(err, transport.ErrNoRoute) {
			t.missingSince.Set(name, time.Now())
		} else if err != nil {
			return transport.Unknown
		}
		delayed += int64(q.Messages)
	}
	return delayed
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
