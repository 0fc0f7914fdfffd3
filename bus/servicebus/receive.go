package servicebus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
	"github.com/claimbus/claimbus/bus/transport"
)

type receiver struct {
	link  *azservicebus.Receiver
	queue string
	lease time.Duration
	locks *locks
	// turn keeps a receive that outlived its context from meeting the next.
	turn sync.Mutex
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
	r := &receiver{link: link, queue: name, lease: t.lease, locks: &t.locks}
	// A peek attaches the link now. The SDK would leave that to the first Receive,
	// and cancelling it half-way can break the connection that all links share.
	err = do(ctx, func() error {
		_, err := link.PeekMessages(ctx, 1, nil)
		return err
	})
	if err != nil {
		return nil, errors.Join(classify(err), r.Close())
	}
	return r, nil
}

func (r *receiver) Receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	msgs, err := within(ctx, func() ([]*azservicebus.ReceivedMessage, error) {
		r.turn.Lock()
		defer r.turn.Unlock()
		// By default the SDK lingers 20 ms for a full batch.
		return r.link.ReceiveMessages(ctx, limit, &azservicebus.ReceiveMessagesOptions{TimeAfterFirstMessage: time.Millisecond})
	})
	if len(msgs) == 0 {
		return nil, cmp.Or(ctx.Err(), classify(cmp.Or(err, errors.New("the link to Service Bus was lost"))))
	}
	ds := make([]*transport.Delivery, len(msgs))
	for i, m := range msgs {
		r.locks.hold(r, m, m.LockedUntil)
		ds[i] = &transport.Delivery{Redelivered: m.DeliveryCount > 1, Deliveries: int(m.DeliveryCount), Receipt: m}
		if ds[i].Envelope, err = decode(m); err != nil {
			ds[i].Malformed = fmt.Errorf("azservicebus: %w", err)
		}
	}
	return ds, nil
}

func (r *receiver) Settle(ctx context.Context, op transport.Op, ds []*transport.Delivery, errs []error) {
	// A call may outlive this one, so each leaves its result in a channel.
	type call struct {
		m      *azservicebus.ReceivedMessage
		result chan error
	}
	calls := make([]call, len(ds))
	for i, d := range ds {
		calls[i] = call{d.Receipt.(*azservicebus.ReceivedMessage), make(chan error, 1)}
		r.locks.forget(calls[i].m)
	}
	stuck := do(ctx, func() error {
		cloudqueue.Each(calls, make([]error, len(calls)), maxBatch, func(c call) error {
			c.result <- r.settle(ctx, op, c.m)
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

func (r *receiver) settle(ctx context.Context, op transport.Op, m *azservicebus.ReceivedMessage) error {
	switch op {
	case transport.Ack:
		return r.link.CompleteMessage(ctx, m, nil)
	case transport.Release:
		return r.link.AbandonMessage(ctx, m, nil)
	}
	renewed := *m // the SDK writes to it, and this call may outlive Settle
	err := r.link.RenewMessageLock(ctx, &renewed, nil)
	if err == nil && ctx.Err() == nil {
		r.locks.hold(r, m, renewed.LockedUntil)
	}
	return err
}

func (r *receiver) Close() error {
	closePromptly(func(ctx context.Context) { _ = r.link.Close(ctx) })
	r.locks.forgetAll(r)
	return nil
}

// locks are the messages that a transport's receivers have been given. Service
// Bus counts them as active, and Ready must not.
type locks struct {
	mu   sync.Mutex
	held map[*azservicebus.ReceivedMessage]lock
}

type lock struct {
	holder      *receiver
	from, until time.Time
}

func (l *locks) hold(r *receiver, m *azservicebus.ReceivedMessage, lockedUntil *time.Time) {
	// Either clock may be ahead, so the earlier end counts.
	now := time.Now()
	remaining := min(r.lease, cloudqueue.Value(lockedUntil).Sub(now))
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held == nil {
		l.held = map[*azservicebus.ReceivedMessage]lock{}
	}
	l.held[m] = lock{holder: r, from: now, until: now.Add(remaining)}
}

func (l *locks) forget(m *azservicebus.ReceivedMessage) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.held, m)
}

func (l *locks) forgetAll(r *receiver) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.held, func(_ *azservicebus.ReceivedMessage, held lock) bool { return held.holder == r })
}

// countSince counts the locks on a queue that have lasted from start until now.
func (l *locks) countSince(queue string, start time.Time) (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, held := range l.held {
		if held.holder.queue == queue && held.from.Before(start) && time.Now().Before(held.until) {
			n++
		}
	}
	return n
}
