package memqueue

import (
	"container/heap"
	"context"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

type receiver struct {
	transport *Transport
	queue     *queue
	wake      chan struct{}
	held      map[*message]struct{}
	stopped   error
}

// receipt names one delivery of a message.
type receipt struct {
	message  *message
	delivery int
}

func (r *receiver) Receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	for {
		var ds []*transport.Delivery
		var due <-chan time.Time
		err := r.transport.locked(ctx, func() error {
			if r.stopped != nil {
				return r.stopped
			}
			if ds = r.take(limit); len(ds) == 0 && len(r.queue.waiting) > 0 {
				due = time.After(time.Until(r.queue.waiting[0].due))
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		if len(ds) > 0 {
			for _, d := range ds {
				d.Envelope = clone(d.Envelope)
			}
			return ds, nil
		}
		select {
		case <-r.wake:
		case <-due:
		case <-ctx.Done():
		}
	}
}

func (r *receiver) take(limit int) []*transport.Delivery {
	now := time.Now()
	r.queue.promote(now)
	ds := make([]*transport.Delivery, min(limit, len(r.queue.ready)))
	for i := range ds {
		m := heap.Pop(&r.queue.ready).(*message)
		m.deliveries++
		r.hold(m, now)
		ds[i] = &transport.Delivery{Envelope: m.envelope, Redelivered: m.deliveries > 1, Deliveries: m.deliveries, Receipt: receipt{m, m.deliveries}}
	}
	return ds
}

// hold needs to wake nobody: whatever made m ready woke every receiver, and
// each looks at the leases before it sleeps again.
func (r *receiver) hold(m *message, now time.Time) {
	m.holder, r.held[m] = r, struct{}{}
	if lease := r.transport.config.Lease; lease > 0 {
		r.queue.wait(m, now.Add(lease))
	}
}

func (r *receiver) Settle(ctx context.Context, op transport.Op, ds []*transport.Delivery, errs []error) {
	err := r.transport.locked(ctx, func() error {
		now := time.Now()
		r.queue.promote(now)
		for i, d := range ds {
			given, ok := d.Receipt.(receipt)
			m := given.message
			if !ok || m.holder != r || m.deliveries != given.delivery {
				errs[i] = transport.ErrLeaseLost
				continue
			}
			r.queue.detach(m)
			switch op {
			case transport.Release:
				r.queue.offer(m)
			case transport.Extend:
				r.hold(m, now)
			}
		}
		if op == transport.Release {
			r.queue.wakeAll()
		}
		return nil
	})
	if err != nil {
		transport.FailAll(errs, err)
	}
}

func (r *receiver) Close() error {
	r.transport.broker.mu.Lock()
	defer r.transport.broker.mu.Unlock()
	r.stop(errClosed)
	return nil
}

// stop hands back what r holds, and makes Receive fail with cause.
func (r *receiver) stop(cause error) {
	r.stopped = cause
	for m := range r.held {
		r.queue.offer(m)
	}
	r.queue.wakeAll()
	delete(r.queue.receivers, r)
	delete(r.transport.receivers, r)
}
