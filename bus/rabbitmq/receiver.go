package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus/transport"
)

// receiver consumes on a channel of its own, and ends with it. So a delivery
// tag never reaches a channel other than the one that issued it.
type receiver struct {
	queue   string
	args    amqp.Table // of its consumers
	socket  *socket
	channel *channel
	leave   func() // gives up its room on the connection
	arrived chan struct{}
	wanted  atomic.Int64 // the latest prefetch asked for
	// holdsReleased leaves released messages for Close, which keeps their order.
	holdsReleased bool

	// steering is held across the calls that start and stop consumers, because
	// a channel takes one call at a time.
	steering  sync.Mutex
	consumer  *consumer // nil while the flow is stopped
	consumers int

	mu        sync.Mutex
	inbox     []*transport.Delivery // not yet returned by Receive
	unsettled []*receipt            // in order of tag
	lastTag   uint64
	answered  time.Time // when it last settled any
	failure   error     // why it ended, if not with its channel
}

// consumer is one basic.consume. Its prefetch cannot change.
type consumer struct {
	tag      string
	prefetch int
	stopping chan struct{}
	stopped  chan struct{}
}

var _ transport.Pusher = (*receiver)(nil)

// OpenReceiver implements [transport.Transport].
func (t *Transport) OpenReceiver(ctx context.Context, queue string, prefetch int) (transport.Receiver, error) {
	if err := checkNames(queue); err != nil {
		return nil, err
	}
	r, err := t.openReceiver(ctx, queue, prefetch, consumerArgs(true))
	if errors.Is(err, errInvalidArgument) { // a type of queue that has no timeout
		return t.openReceiver(ctx, queue, prefetch, consumerArgs(false))
	}
	return r, err
}

// consumerArgs state the default priority, because a stream refuses it. From
// RabbitMQ 4.3, the timeout holds on queues that others declared too.
func consumerArgs(withTimeout bool) amqp.Table {
	args := amqp.Table{"x-priority": int32(0)}
	if withTimeout {
		args["x-consumer-timeout"] = consumerTimeout
	}
	return args
}

func newReceiver(c *connection, queue string, args amqp.Table, leave func()) *receiver {
	return &receiver{queue: queue, args: args, socket: c.socket, leave: leave, arrived: make(chan struct{}, 1)}
}

func (t *Transport) openReceiver(ctx context.Context, queue string, prefetch int, args amqp.Table) (transport.Receiver, error) {
	c, leave, err := t.receivers.admit(ctx)
	if err != nil {
		return nil, err
	}
	r := newReceiver(c, queue, args, leave)
	opened := false
	// The broker ends a consume on a silent queue by closing the connection,
	// which other receivers share. So that is not tried twice.
	silence := t.watch(ctx, queue, func(ctx context.Context) {
		err = await(ctx, func() (err error) {
			r.channel, err = c.openChannel(ctx)
			if err != nil {
				return err
			}
			return r.steer(max(prefetch, 1))
		}, func() { _ = r.Close() })
		opened = err == nil
	})
	if !opened {
		leave()
		return nil, cmp.Or(silence, err)
	}
	return r, nil
}

func (r *receiver) SetPrefetch(ctx context.Context, n int) error {
	r.wanted.Store(int64(n))
	return await(ctx, func() error {
		r.steering.Lock()
		defer r.steering.Unlock()
		// Not n: a call whose caller gave up may run after a later one.
		return r.steer(int(r.wanted.Load()))
	}, nil)
}

// steer replaces the consumer with one that has the prefetch n. Quorum queues
// have no limit for a whole channel, which could be changed in place.
func (r *receiver) steer(n int) error {
	n = min(n, math.MaxUint16)
	if old := r.consumer; old != nil {
		if old.prefetch == n {
			return nil
		}
		r.consumer = nil
		close(old.stopping)
		if err := r.channel.Cancel(old.tag, false); err != nil {
			return err
		}
		<-old.stopped
	}
	if n <= 0 {
		return r.handBack()
	}
	if err := r.channel.Qos(n, 0, false); err != nil {
		return err
	}
	r.consumers++
	c := &consumer{tag: "claimbus-" + strconv.Itoa(r.consumers), prefetch: n, stopping: make(chan struct{}), stopped: make(chan struct{})}
	deliveries, err := r.channel.Consume(r.queue, c.tag, false, false, false, false, r.args)
	if err != nil {
		return err
	}
	r.consumer = c
	go r.collect(c, deliveries)
	return nil
}

// collect fills the inbox, because the client hands over one delivery at a time.
func (r *receiver) collect(c *consumer, deliveries <-chan amqp.Delivery) {
	defer close(c.stopped)
	for d := range deliveries {
		rc := &receipt{owner: r, tag: d.DeliveryTag}
		rc.delivery = transport.Delivery{Redelivered: d.Redelivered, Deliveries: deliveryCount(&d), Lost: r.channel.closed, Receipt: rc}
		rc.delivery.Envelope, rc.delivery.Malformed = decode(&d)

		r.mu.Lock()
		// The client discards what arrives for a consumer that has just stopped.
		// That goes back now, before an acknowledgement of a range can cover it.
		for r.lastTag++; r.lastTag < rc.tag; r.lastTag++ {
			_ = r.channel.Nack(r.lastTag, false, true) // a closed channel hands it back too
		}
		r.unsettled = append(r.unsettled, rc)
		r.inbox = append(r.inbox, &rc.delivery)
		r.mu.Unlock()
		signal(r.arrived)
	}
	select {
	case <-c.stopping:
	default:
		r.fail(fmt.Errorf("%w: RabbitMQ stopped delivering from queue %q; it was deleted, its node is down, or a message was held past the consumer timeout", transport.ErrUnavailable, r.queue))
	}
}

// fail ends a receiver whose channel may still be open, as when the broker has
// cancelled its consumer. From RabbitMQ 4.3 that is how it takes messages back.
// Closing the channel tells their handlers.
func (r *receiver) fail(cause error) {
	if r.channel.IsClosed() {
		return
	}
	r.mu.Lock()
	r.failure = cmp.Or(r.failure, cause)
	r.mu.Unlock()
	signal(r.arrived)
	go r.Close()
}

func (r *receiver) Receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		ds, failure := r.take(max(limit, 1))
		switch {
		case failure != nil:
			return nil, failure
		case r.channel.IsClosed():
			return nil, explain(r.channel.whyClosed())
		case len(ds) > 0:
			return ds, nil
		}
		select {
		case <-r.arrived:
		case <-r.channel.closed:
		case <-ctx.Done():
		}
	}
}

func (r *receiver) take(limit int) (ds []*transport.Delivery, failure error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ds = make([]*transport.Delivery, min(limit, len(r.inbox)))
	copy(ds, r.inbox)
	r.inbox = slices.Delete(r.inbox, 0, len(ds))
	return ds, r.failure
}

// handBack releases what Receive has not returned.
func (r *receiver) handBack() error {
	ds, _ := r.take(math.MaxInt)
	return r.settle(transport.Release, ds, make([]error, len(ds)))
}

func (r *receiver) Close() error {
	defer r.leave()
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	// A broker that does not answer gets the messages back with the connection.
	_ = await(ctx, func() error {
		r.steering.Lock()
		defer r.steering.Unlock()
		// Closing drops the acknowledgements that the broker's channel has gathered
		// for a busy quorum queue, and stopping first passes them on. But that also
		// returns what is on its way here, ahead of the earlier messages in hand.
		if r.holdsReleased {
			r.letAcknowledgementsPass()
		} else {
			_ = r.steer(0)
		}
		return r.channel.Close()
	}, nil)
	return nil
}

// gatheredFor is well above how long the broker's channel keeps an acknowledgement
// back. One that is dropped all the same only repeats its message, in order.
const gatheredFor = 250 * time.Millisecond

func (r *receiver) letAcknowledgementsPass() {
	r.mu.Lock()
	last := r.answered
	r.mu.Unlock()
	select {
	case <-time.After(time.Until(last.Add(gatheredFor))):
	case <-r.channel.closed:
	}
}

// signal wakes the one reader of a channel with room for one value.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
