package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

// orderedReceiver stands by until it has the lock, and then consumes.
type orderedReceiver struct {
	*receiver
	transport *Transport
	stop      context.CancelFunc
	sawRival  bool
}

// OpenOrderedReceiver implements [transport.Orderer]. Its prefetch is always 8,192.
func (t *Transport) OpenOrderedReceiver(ctx context.Context, queue string, _ int) (transport.Receiver, error) {
	if err := checkNames(queue); err != nil {
		return nil, err
	}
	if err := t.control(ctx, mainQueue(queue).find); err != nil {
		return nil, err
	}
	if err := t.findLockQueue(ctx, queue); err != nil {
		return nil, err
	}
	// A consume on a silent queue would cost the connection, which others share.
	for _, name := range []string{lockQueue(queue).name, queue} {
		if _, err := t.Ready(ctx, name); err != nil {
			return nil, err
		}
	}
	c, leave, err := t.receivers.admit(ctx)
	if err != nil {
		return nil, err
	}
	r := &orderedReceiver{receiver: newReceiver(c, queue, t.orderedArgs(queue), leave), transport: t}
	r.holdsReleased = true
	err = await(ctx, func() (err error) {
		r.channel, err = c.openChannel(ctx)
		return err
	}, func() { _ = r.channel.Close() })
	if err != nil {
		leave()
		return nil, err
	}
	running, stop := context.WithCancel(context.Background())
	r.stop = stop
	go func() {
		defer t.rivals.Delete(r)
		if err := r.run(running); running.Err() == nil {
			r.fail(err)
		}
	}()
	return r, nil
}

// orderedArgs are those of an ordered consumer. A queue that refuses the timeout
// does so only once the lock is won, so the receiver after that one leaves it out.
func (t *Transport) orderedArgs(queue string) amqp.Table {
	_, refused := t.refusesTimeout.Load(queue)
	return consumerArgs(!refused)
}

func (r *orderedReceiver) Exclusive() {}

func (r *orderedReceiver) Close() error {
	r.stop()
	return r.receiver.Close()
}

// run returns why the receiver cannot go on.
func (r *orderedReceiver) run(ctx context.Context) error {
	var lock <-chan amqp.Delivery
	for {
		err := r.call(ctx, func() (err error) {
			lock, err = r.takeOver(lock)
			return err
		})
		if errors.Is(err, errInvalidArgument) {
			r.transport.refusesTimeout.Store(r.queue, true)
		}
		if err == nil {
			return r.guard(ctx, lock)
		}
		if !errors.Is(err, errNotYet) {
			return err
		}
		// The jitter parts two that have tried at once.
		if err := pause.For(ctx, lockInterval/2+rand.N(lockInterval)); err != nil {
			return err
		}
	}
}

// call makes calls on the channel, unless the receiver is closing.
func (r *orderedReceiver) call(ctx context.Context, calls func() error) error {
	r.steering.Lock()
	defer r.steering.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	err := calls()
	if err == nil || errors.Is(err, errNotYet) {
		return err
	}
	return explain(err)
}

var errNotYet = errors.New("the queue has another consumer")

// takeOver takes the lock, if it is nil, and consumes once the queue has no other
// consumer. The last holder counts as one until its messages are back.
func (r *orderedReceiver) takeOver(lock <-chan amqp.Delivery) (_ <-chan amqp.Delivery, err error) {
	if lock == nil {
		lock, err = tryLock(r.channel.Channel, r.queue)
		if lock == nil {
			return nil, cmp.Or(err, errNotYet)
		}
	}
	consumers, holders, err := countConsumers(r.channel.Channel, r.queue)
	if err != nil {
		return lock, err
	}
	r.noteRival(consumers > 0)
	if consumers > 0 || holders == 0 {
		return lock, errNotYet
	}
	return lock, r.steer(orderedPrefetch)
}

// guard watches for the loss of the lock, and for other consumers.
func (r *orderedReceiver) guard(ctx context.Context, lock <-chan amqp.Delivery) error {
	ticker := time.NewTicker(rivalInterval)
	defer ticker.Stop()
	lost := fmt.Errorf("%w: the lock on queue %q was lost", transport.ErrUnavailable, r.queue)
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case _, open := <-lock:
			if !open {
				return lost
			}
		case <-ticker.C:
			var consumers, holders int
			err := r.call(ctx, func() (err error) {
				consumers, holders, err = countConsumers(r.channel.Channel, r.queue)
				return err
			})
			if err != nil {
				return err
			}
			// A cluster forgets a consumer on a node that is cut off, until that is back.
			if consumers > 1 && holders > 1 {
				return lost
			}
			r.noteRival(consumers > 1)
		}
	}
}

// noteRival warns of a consumer that was there twice in a row. One that is there
// only once may be the last holder.
func (r *orderedReceiver) noteRival(present bool) {
	if present && r.sawRival {
		r.transport.rivals.Store(r, r.queue)
	} else {
		r.transport.rivals.Delete(r)
	}
	r.sawRival = present
}
