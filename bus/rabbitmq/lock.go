package rabbitmq

import (
	"context"
	"errors"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus/transport"
)

// An ordered queue has a lock queue beside it, which never has a message. Whoever
// consumes from that, and then counts only itself, has the lock: of two that try
// at once, at least one counts both. The lock lasts as long as its channel, which
// is also the channel that has the main queue's messages.
//
// x-single-active-consumer alone would not do. It cannot be added to a queue that
// exists, and it lets the next consumer start when the last is cancelled, although
// that still has messages.

const lockTag = "claimbus-lock"

// lockQueue is named like a delay queue, which an endpoint's permissions cover.
func lockQueue(queue string) quorumQueue {
	return quorumQueue{name: helperQueueName(queue, "lock"), args: amqp.Table{"x-queue-type": "quorum"}}
}

// tryLock returns nil if another channel has the lock. Otherwise the result is
// closed when the lock is lost.
func tryLock(ch *amqp.Channel, queue string) (<-chan amqp.Delivery, error) {
	name := lockQueue(queue).name
	if q, err := lookUp(ch, name); err != nil || q.Consumers > 0 {
		return nil, err
	}
	held, err := ch.Consume(name, lockTag, true, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	// A queue that is too slow to count answers zero.
	q, err := lookUp(ch, name)
	if err != nil {
		return nil, err
	}
	if q.Consumers != 1 {
		return nil, ch.Cancel(lockTag, false)
	}
	return held, nil
}

// hasLockQueue reports whether an ordered endpoint reads the queue, or once did.
func (t *Transport) hasLockQueue(ctx context.Context, queue string) (bool, error) {
	if isHelperQueue(queue) {
		return false, nil
	}
	lock := lockQueue(queue)
	err := t.control(ctx, lock.find)
	if errors.Is(err, transport.ErrDenied) { // some versions let a reader get, and not look
		_, err = t.countByAsking(ctx, lock.name, probeTimeout, countByGetting)
	}
	if errors.Is(err, transport.ErrNoRoute) || errors.Is(err, transport.ErrDenied) {
		return false, nil
	}
	return err == nil, err
}

// findLockQueue says what to do if an ordered receiver could not use it.
func (t *Transport) findLockQueue(ctx context.Context, queue string) error {
	lock := lockQueue(queue)
	err := t.control(ctx, lock.find)
	switch {
	case errors.Is(err, transport.ErrNoRoute):
		return fmt.Errorf("an ordered endpoint needs the queue %q too; create what claimbus topology --ordered prints: %w", lock.name, err)
	case errors.Is(err, transport.ErrDenied):
		return fmt.Errorf("an ordered endpoint must be allowed to look up the queue %q; give it configure and read: %w", lock.name, err)
	}
	return err
}

// countUnderLock is [countByGetting] for an ordered queue, where a message that
// is handed back alone would lose its place. It is in doubt if it gets no lock.
func countUnderLock(ch *amqp.Channel, queue string) (int, error) {
	const tag = "claimbus-count"
	if held, err := tryLock(ch, queue); held == nil {
		return 1, err
	}
	if q, err := lookUp(ch, queue); err != nil || q.Consumers > 0 {
		return q.Messages, err
	}
	if err := ch.Qos(orderedPrefetch, 0, false); err != nil {
		return 0, err
	}
	deliveries, err := ch.Consume(queue, tag, false, false, false, false, nil)
	if err != nil {
		return 0, err
	}
	q, err := lookUp(ch, queue)
	if err != nil || q.Consumers == 0 {
		return 1, err
	}
	if err := ch.Cancel(tag, false); err != nil {
		return 0, err
	}
	for range deliveries { // closing the channel hands them back
		q.Messages++
	}
	return q.Messages, nil
}
