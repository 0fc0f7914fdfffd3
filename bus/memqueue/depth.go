package memqueue

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
)

// Depth implements [transport.Measurer].
func (t *Transport) Depth(ctx context.Context, queue string) (d transport.Depth, err error) {
	err = t.locked(ctx, func() error {
		q, err := t.broker.queue(queue)
		if err == nil {
			q.promote(time.Now())
			d = q.depth()
		}
		return err
	})
	return d, err
}

func (q *queue) depth() transport.Depth {
	d := transport.Depth{Waiting: int64(q.countReady()), Consumers: int64(len(q.receivers))}
	for r := range q.receivers {
		d.InFlight += int64(len(r.held))
	}
	for _, m := range q.waiting {
		if m.holder == nil {
			d.Delayed++
		}
	}
	heaps := []messageHeap{q.ready}
	for _, g := range q.groups {
		heaps = append(heaps, g.heldBack)
	}
	for _, heap := range heaps {
		if len(heap) == 0 {
			continue
		}
		due := wire.Read(heap[0].envelope.Headers).FellDue()
		if d.Oldest.IsZero() || !due.IsZero() && due.Before(d.Oldest) {
			d.Oldest = due
		}
	}
	return d
}

// Queues implements [transport.QueueLister].
func (t *Transport) Queues(ctx context.Context) (names []string, err error) {
	err = t.locked(ctx, func() error {
		names = slices.Sorted(maps.Keys(t.broker.queues))
		return nil
	})
	return names, err
}
