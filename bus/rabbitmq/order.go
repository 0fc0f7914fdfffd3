package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/transport"
)

// A quorum queue delivers returned messages first, but in the order in which they
// were returned. They stay in order only if each consumer takes all of them and
// returns all of them together. So an ordered queue has one consumer at a time,
// always with the same prefetch, which hands messages back only by closing its
// channel. testRedeliveryOrder shows the broker's side of this.

const (
	// orderedPrefetch must never be lowered: a later release would take only some
	// of what an earlier one has returned.
	orderedPrefetch = 8192

	// lockInterval is how often a standby tries the lock, on average.
	lockInterval = 250 * time.Millisecond
	// rivalInterval is how often the lock's holder looks for other consumers.
	rivalInterval = 2 * time.Second
)

var (
	_ transport.Orderer      = (*Transport)(nil)
	_ transport.OrderPlanner = (*Transport)(nil)
	_ transport.Exclusive    = (*orderedReceiver)(nil)
)

// orderedQueue also has the broker keep out consumers that ignore the lock.
func orderedQueue(name string) quorumQueue {
	q := mainQueue(name)
	q.args["x-single-active-consumer"] = true
	return q
}

// DeclareOrdered implements [transport.Orderer]. A classic or quorum queue that
// exists can keep order as it is.
func (t *Transport) DeclareOrdered(ctx context.Context, queue string, topics []string) error {
	if err := errors.Join(checkNames(queue), checkNames(topics...)); err != nil {
		return err
	}
	c, err := t.receiving.Get(ctx)
	if err != nil {
		return err
	}
	began := time.Now()
	var created []string
	for _, q := range []quorumQueue{orderedQueue(queue), lockQueue(queue)} {
		isNew, err := t.ensureQueue(ctx, c, q)
		if err != nil {
			return err
		}
		if isNew {
			created = append(created, q.name)
		}
	}
	for _, name := range created {
		if err := t.seen.awaitSaved(ctx, c, transport.Address{Name: name}, began); err != nil {
			return err
		}
	}
	return t.Declare(ctx, queue, topics)
}

// OrderedTopology implements [transport.OrderPlanner].
func (t *Transport) OrderedTopology(queue string, topics []string) ([]transport.Resource, error) {
	plan, err := t.Topology(queue, topics)
	if err != nil {
		return nil, err
	}
	return slices.Replace(plan, 0, 1, orderedQueue(queue).describe(), lockQueue(queue).describe()), nil
}

// InspectOrder implements [transport.OrderPlanner].
func (t *Transport) InspectOrder(ctx context.Context, queue string) ([]blobstore.Finding, error) {
	if err := checkNames(queue); err != nil {
		return nil, err
	}
	if err := t.findLockQueue(ctx, queue); err != nil {
		return nil, err
	}
	if _, err := t.Ready(ctx, lockQueue(queue).name); err != nil {
		return nil, err
	}
	var consumers, holders int
	err := t.control(ctx, func(ch *amqp.Channel) (err error) {
		consumers, holders, err = countConsumers(ch, queue)
		return err
	})
	if err != nil || consumers <= min(holders, 1) {
		return nil, err
	}
	return []blobstore.Finding{{Problem: rivalProblem(queue), Fix: rivalFix}}, nil
}

func countConsumers(ch *amqp.Channel, queue string) (ofQueue, ofLock int, err error) {
	q, err := lookUp(ch, queue)
	if err != nil {
		return 0, 0, err
	}
	lock, err := lookUp(ch, lockQueue(queue).name)
	return q.Consumers, lock.Consumers, err
}

const rivalFix = "stop it, or make its endpoint Ordered"

func rivalProblem(queue string) string {
	return fmt.Sprintf("queue %q has a consumer that keeps no order, and no ordered endpoint takes over until that is gone", queue)
}
