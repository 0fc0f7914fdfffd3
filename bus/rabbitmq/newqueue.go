package rabbitmq

import (
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus/transport"
)

// savingTime outlasts the second that RabbitMQ takes to write a new quorum
// queue's name to disk. It confirms messages meanwhile, and loses them all if it
// crashes. So for that long, a confirm is not yet passed on.
const savingTime = 1500 * time.Millisecond

// newQueue is a queue that this transport has just created.
type newQueue struct {
	done  chan struct{}
	saved bool // set before done is closed
}

// ensureQueue creates q if it is missing and ctx allows. It does not wait for
// the broker to save it; awaitSaved does.
func (t *Transport) ensureQueue(ctx context.Context, q quorumQueue) error {
	c, err := t.receiving.Get(ctx)
	if err != nil {
		return err
	}
	return c.ensure(ctx, q.find, func(ch *amqp.Channel) error {
		created := &newQueue{done: make(chan struct{})}
		t.newQueues.Store(q.name, created)
		err := q.create(ch)
		go func() {
			created.saved = err == nil && c.survives(savingTime)
			close(created.done)
			t.newQueues.CompareAndDelete(q.name, created)
		}()
		return err
	})
}

// survives reports whether the broker still answers after d.
func (c *connection) survives(d time.Duration) bool {
	select {
	case <-time.After(d):
		return c.roundTrip(context.Background()) == nil
	case <-c.watched:
		return false
	}
}

// awaitSaved returns at once unless this transport has just created the queue.
func (t *Transport) awaitSaved(ctx context.Context, queue string) error {
	entry, _ := t.newQueues.Load(queue)
	created, ok := entry.(*newQueue)
	if !ok {
		return nil
	}
	select {
	case <-created.done:
	case <-ctx.Done():
		return ctx.Err()
	}
	if !created.saved {
		return fmt.Errorf("%w: RabbitMQ may not have saved the new queue %q", transport.ErrUnavailable, queue)
	}
	return nil
}
