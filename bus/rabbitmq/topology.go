package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus/transport"
)

const (
	// deliveryLimit is out of reach. RabbitMQ 4 would drop a message after 20
	// deliveries, and RabbitMQ 3 does not take -1 for no limit.
	deliveryLimit int64 = math.MaxInt32
	// consumerTimeout, in milliseconds, is over 24 days.
	consumerTimeout int64 = math.MaxInt32
)

type quorumQueue struct {
	name string
	args amqp.Table
}

func mainQueue(name string) quorumQueue {
	return quorumQueue{name: name, args: amqp.Table{
		"x-queue-type":       "quorum",
		"x-delivery-limit":   deliveryLimit,
		"x-consumer-timeout": consumerTimeout,
	}}
}

func (q quorumQueue) find(ch *amqp.Channel) error {
	_, err := lookUp(ch, q.name)
	return err
}

func lookUp(ch *amqp.Channel, queue string) (amqp.Queue, error) {
	return ch.QueueDeclarePassive(queue, true, false, false, false, nil)
}

func (q quorumQueue) create(ch *amqp.Channel) error {
	_, err := ch.QueueDeclare(q.name, true, false, false, false, q.args)
	return err
}

func (q quorumQueue) describe() transport.Resource {
	settings := map[string]string{"durable": "true"}
	for name, value := range q.args {
		settings[name] = fmt.Sprint(value)
	}
	return transport.Resource{Kind: "queue", Name: q.name, Settings: settings}
}

// exchange is a topic. Its name is also its routing key, so that an existing
// direct or topic exchange works as well as the fanout that is created.
type exchange string

func (e exchange) find(ch *amqp.Channel) error {
	return ch.ExchangeDeclarePassive(string(e), amqp.ExchangeFanout, true, false, false, false, nil)
}

func (e exchange) create(ch *amqp.Channel) error {
	return ch.ExchangeDeclare(string(e), amqp.ExchangeFanout, true, false, false, false, nil)
}

// control runs calls that neither publish nor consume.
func (t *Transport) control(ctx context.Context, use func(*amqp.Channel) error) error {
	c, err := t.receiving.Get(ctx)
	if err != nil {
		return err
	}
	return c.withChannel(ctx, use)
}

// ensure looks before it creates, because the broker refuses to declare what
// exists with other settings.
func (c *connection) ensure(ctx context.Context, find, create func(*amqp.Channel) error) error {
	err := c.withChannel(ctx, find)
	if !errors.Is(err, transport.ErrNoRoute) {
		return err
	}
	err = c.withChannel(ctx, create)
	if errors.Is(err, errOtherSettings) {
		return nil // somebody else was quicker
	}
	return err
}

// ensureQueue creates q if it is missing, and reports whether it did.
// It does not wait for the broker to save it.
func (t *Transport) ensureQueue(ctx context.Context, c *connection, q quorumQueue) (bool, error) {
	created := false
	err := c.ensure(ctx, q.find, func(ch *amqp.Channel) error {
		// Before, for the sends that find it first; after, for its true age.
		t.seen.renew(transport.Address{Name: q.name})
		defer t.seen.renew(transport.Address{Name: q.name})
		created = true
		return q.create(ch)
	})
	if err != nil {
		return false, err
	}
	return created, nil
}

func (t *Transport) ensureExchange(ctx context.Context, e exchange) error {
	c, err := t.receiving.Get(ctx)
	if err != nil {
		return err
	}
	return c.ensure(ctx, e.find, e.create)
}

// Declare implements [transport.Transport]. Delay queues are created when they
// are first needed.
func (t *Transport) Declare(ctx context.Context, queue string, topics []string) error {
	if err := errors.Join(checkNames(queue), checkNames(topics...)); err != nil {
		return err
	}
	c, err := t.receiving.Get(ctx)
	if err != nil {
		return err
	}
	began := time.Now()
	created, err := t.ensureQueue(ctx, c, mainQueue(queue))
	if err != nil {
		return err
	}
	// A publisher cannot tell that a topic has gained a queue, so only a saved
	// one is bound, whoever created it.
	if created || len(topics) > 0 {
		if err := t.seen.awaitSaved(ctx, c, transport.Address{Name: queue}, began); err != nil {
			return err
		}
	}
	for _, topic := range topics {
		if err := t.ensureExchange(ctx, exchange(topic)); err != nil {
			return err
		}
		err := t.control(ctx, func(ch *amqp.Channel) error { return ch.QueueBind(queue, topic, topic, false, nil) })
		if err != nil {
			return err
		}
	}
	return nil
}

// Unsubscribe implements [transport.Unsubscriber]. It removes the binding that
// Declare makes. AMQP cannot list those that have other routing keys.
func (t *Transport) Unsubscribe(ctx context.Context, queue, topic string) error {
	if err := checkNames(queue, topic); err != nil {
		return err
	}
	err := t.control(ctx, func(ch *amqp.Channel) error { return ch.QueueUnbind(queue, topic, topic, nil) })
	if errors.Is(err, transport.ErrNoRoute) {
		return nil
	}
	return err
}

// Topology implements [transport.Planner].
func (t *Transport) Topology(queue string, topics []string) ([]transport.Resource, error) {
	if err := errors.Join(checkNames(queue), checkNames(topics...)); err != nil {
		return nil, err
	}
	var plan []transport.Resource
	for _, q := range queuesOf(queue) {
		plan = append(plan, q.describe())
	}
	for _, topic := range topics {
		plan = append(plan,
			transport.Resource{Kind: "exchange", Name: topic, Settings: map[string]string{"type": amqp.ExchangeFanout, "durable": "true"}},
			transport.Resource{Kind: "binding", Name: topic + " -> " + queue, Settings: map[string]string{"source": topic, "destination": queue, "routing_key": topic}},
		)
	}
	return plan, nil
}

// queuesOf lists a queue, and then its delay queues.
func queuesOf(queue string) []quorumQueue {
	queues := []quorumQueue{mainQueue(queue)}
	for _, step := range delaySteps {
		queues = append(queues, delayQueue(queue, step))
	}
	return queues
}

// Remove implements [transport.Remover]. Exchanges stay, for other subscribers.
func (t *Transport) Remove(ctx context.Context, queue string) error {
	if err := checkNames(queue); err != nil {
		return err
	}
	err := t.control(ctx, func(ch *amqp.Channel) error {
		for _, q := range slices.Backward(append(queuesOf(queue), lockQueue(queue))) {
			if _, err := ch.QueueDelete(q.name, false, false, false); err != nil {
				return err
			}
			t.seen.missed(transport.Address{Name: q.name})
		}
		return nil
	})
	if err != nil {
		return err
	}
	return t.removeIdentity(ctx, queue)
}
