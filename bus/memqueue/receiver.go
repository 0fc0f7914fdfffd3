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
	ordered   bool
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
			ds = r.take(limit)
			if len(ds) == 0 && len(r.queue.waiting) > 0 {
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
	ds := make([]*transport.Delivery, 0, min(limit, len(r.queue.ready)))
	batch := map[*group]int{}
	for len(ds) < limit {
		m := r.next(batch)
		if m == nil {
			break
		}
		m.deliveries++
		r.hold(m, now)
		ds = append(ds, &transport.Delivery{Envelope: m.envelope, Redelivered: m.deliveries > 1, Deliveries: m.deliveries, Receipt: receipt{m, m.deliveries}})
	}
	return ds
}

func (r *receiver) next(batch map[*group]int) *message {
	switch {
	case r.ordered:
		return r.queue.nextInOrder(batch)
	case len(r.queue.ready) > 0:
		return heap.Pop(&r.queue.ready).(*message)
	}
	return nil
}

// hold needs to wake nobody: whatever made m ready woke every receiver, and
// each looks at the leases before it sleeps again.
func (r *receiver) hold(m *message, now time.Time) {
	m.holder = r
	r.held[m] = struct{}{}
	r.queue.checkOut(m)
	if lease := r.transport.config.Lease; lease > 0 {
		r.queue.wait(m, now.Add(lease))
	}
}

func (r *receiver) extend(m *message, now time.Time) {
	if lease := r.transport.config.Lease; lease > 0 {
		m.due = now.Add(lease)
		heap.Fix(&r.queue.waiting, m.index)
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
			switch op {
			case transport.Ack:
				r.queue.detach(m)
			case transport.Release:
				r.queue.offer(m)
			case transport.Extend:
				r.extend(m, now)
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
