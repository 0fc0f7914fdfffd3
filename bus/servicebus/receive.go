package servicebus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
)

// While events are set aside, they and the queue take turns. These are how long
// each turn waits for a first message.
const (
	asideTurn = time.Second
	queueTurn = 200 * time.Millisecond
)

var errLinkLost = errors.New("the link to Service Bus was lost")

type receiver struct {
	transport    *Transport
	link         *azservicebus.Receiver // nil if it is ordered
	sessions     *sessions              // nil unless it is
	queue        string
	aside        *asideWatcher
	stopWatching context.CancelFunc
	queueIsNext  bool // the last batch was of events that had been set aside
	// turn keeps a receive that outlived its context from meeting the next.
	turn sync.Mutex
}

// receipt is a message and the link or the session that it came by.
type receipt struct {
	message *azservicebus.ReceivedMessage
	link    *azservicebus.Receiver
	session *session
}

// OpenReceiver implements [transport.Transport].
func (t *Transport) OpenReceiver(ctx context.Context, queue string, _ int) (transport.Receiver, error) {
	name, err := entityName(queue)
	if err != nil {
		return nil, err
	}
	link, err := t.clients.Messaging.NewReceiverForQueue(name, nil)
	if err != nil {
		return nil, err
	}
	// A peek attaches the link now. The SDK would leave that to the first Receive,
	// and cancelling it half-way can break the connection that all links share.
	if _, err := peekFirst(ctx, link); err != nil {
		closePromptly(func(ctx context.Context) { _ = link.Close(ctx) })
		return nil, err
	}
	r := t.newReceiver(ctx, name)
	r.link = link
	return r, nil
}

func (t *Transport) newReceiver(ctx context.Context, name string) *receiver {
	watching, stopWatching := context.WithCancel(context.WithoutCancel(ctx))
	aside := &asideWatcher{transport: t, queue: name, links: map[asidePlace]*azservicebus.Receiver{}}
	go aside.run(watching)
	return &receiver{transport: t, queue: name, aside: aside, stopWatching: stopWatching}
}

// peekFirst returns 1 if a link's entity has a message, locked or not.
func peekFirst(ctx context.Context, link *azservicebus.Receiver) (int, error) {
	msgs, err := within(ctx, func() ([]*azservicebus.ReceivedMessage, error) {
		return link.PeekMessages(ctx, 1, &azservicebus.PeekMessagesOptions{FromSequenceNumber: new(int64(1))})
	})
	return len(msgs), classify(err)
}

func (r *receiver) Receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	for ctx.Err() == nil {
		if !r.queueIsNext {
			if ds := r.receiveAside(ctx, limit); len(ds) > 0 {
				r.queueIsNext = true
				return ds, nil
			}
		}
		r.queueIsNext = false
		if ds, err := r.receiveQueued(ctx, limit); len(ds) > 0 || err != nil {
			return ds, err
		}
	}
	return nil, ctx.Err()
}

// receiveAside returns nothing if a link fails or runs dry. The watcher offers it
// again when it next sees an event there.
func (r *receiver) receiveAside(ctx context.Context, limit int) []*transport.Delivery {
	link := r.aside.next()
	if link == nil {
		return nil
	}
	wait, cancel := context.WithTimeout(ctx, asideTurn)
	defer cancel()
	ds, _ := r.receiveFrom(ctx, wait, link, limit)
	if len(ds) > 0 {
		r.aside.offer(link)
	}
	return ds
}

// receiveQueued returns nothing, and no error, if its wait is ended.
func (r *receiver) receiveQueued(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	wait, cancel := r.aside.untilFilled(ctx, queueTurn)
	defer cancel()
	if r.sessions != nil {
		ds, err := r.sessions.receive(wait, limit)
		if errors.Is(err, wait.Err()) {
			return ds, nil
		}
		return ds, err
	}
	ds, err := r.receiveFrom(ctx, wait, r.link, limit)
	if len(ds) > 0 || wait.Err() != nil {
		return ds, nil
	}
	return nil, classify(cmp.Or(err, errLinkLost))
}

// receiveFrom asks the SDK to stop when wait ends, and walks away from it, and from
// any messages that it has locked, only when ctx does.
func (r *receiver) receiveFrom(ctx, wait context.Context, link *azservicebus.Receiver, limit int) ([]*transport.Delivery, error) {
	msgs, err := within(ctx, func() ([]*azservicebus.ReceivedMessage, error) {
		r.turn.Lock()
		defer r.turn.Unlock()
		// By default the SDK lingers 20 ms for a full batch.
		return link.ReceiveMessages(wait, limit, &azservicebus.ReceiveMessagesOptions{TimeAfterFirstMessage: time.Millisecond})
	})
	ds := make([]*transport.Delivery, len(msgs))
	for i, m := range msgs {
		ds[i] = r.delivery(receipt{message: m, link: link})
	}
	return ds, err
}

func (r *receiver) delivery(held receipt) *transport.Delivery {
	m := held.message
	switch {
	case held.session != nil:
		r.transport.locks.hold(r, m, new(held.session.lockedUntil()))
	case held.link == r.link:
		r.transport.locks.hold(r, m, m.LockedUntil)
	default:
		delete(m.ApplicationProperties, reasonProperty)
		delete(m.ApplicationProperties, descriptionProperty)
	}
	e, err := decode(m)
	d := &transport.Delivery{Envelope: e, Redelivered: m.DeliveryCount > 1, Deliveries: int(m.DeliveryCount), Receipt: held}
	if err != nil {
		d.Malformed = fmt.Errorf("azservicebus: %w", err)
	}
	r.learnTopic(e.Headers)
	return d
}

// learnTopic is how an endpoint that neither declares nor lists finds its
// subscriptions.
func (r *receiver) learnTopic(headers map[string]string) {
	topic := wire.Read(headers).Topic
	if topic == "" {
		return
	}
	if topic, err := entityName(topic); err == nil && topic != r.queue {
		r.transport.index.add(r.queue, subscription{topic, subscriptionName(r.queue)})
	}
}

func (r *receiver) Settle(ctx context.Context, op transport.Op, ds []*transport.Delivery, errs []error) {
	// A call may outlive this one, so each leaves its result in a channel.
	type call struct {
		receipt
		result chan error
	}
	calls := make([]call, len(ds))
	for i, d := range ds {
		calls[i] = call{d.Receipt.(receipt), make(chan error, 1)}
		r.transport.locks.forget(calls[i].message)
	}
	stuck := do(ctx, func() error {
		cloudqueue.Each(calls, make([]error, len(calls)), maxBatch, func(c call) error {
			c.result <- r.settle(ctx, op, c.receipt)
			return nil
		})
		return nil
	})
	for i, c := range calls {
		select {
		case err := <-c.result:
			errs[i] = classify(err)
		default:
			errs[i] = classify(stuck)
		}
	}
}

func (r *receiver) settle(ctx context.Context, op transport.Op, held receipt) error {
	if held.session != nil {
		return held.session.settle(ctx, op, held.message)
	}
	switch op {
	case transport.Ack:
		return held.link.CompleteMessage(ctx, held.message, nil)
	case transport.Release:
		err := held.link.AbandonMessage(ctx, held.message, nil)
		if held.link != r.link {
			r.aside.offer(held.link)
		}
		return err
	}
	renewed := *held.message // the SDK writes to it, and this call may outlive Settle
	err := held.link.RenewMessageLock(ctx, &renewed, nil)
	if err == nil && ctx.Err() == nil && held.link == r.link {
		r.transport.locks.hold(r, held.message, renewed.LockedUntil)
	}
	return err
}

func (r *receiver) Close() error {
	r.stopWatching()
	closePromptly(func(ctx context.Context) {
		if r.sessions != nil {
			r.sessions.close()
		} else {
			_ = r.link.Close(ctx)
		}
		r.aside.close(ctx)
	})
	r.transport.locks.forgetAll(r)
	return nil
}
