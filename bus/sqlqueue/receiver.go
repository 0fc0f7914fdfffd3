package sqlqueue

import (
	"cmp"
	"context"
	"database/sql"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

const (
	// leaseGrace is how long a lease that is being taken may outlast its context.
	leaseGrace = 500 * time.Millisecond
	// rewindEvery is how long a busy receiver can overlook a message that was
	// committed below its floor.
	rewindEvery = time.Second
)

// receipt names one delivery. It stops matching its row when the message is
// delivered again.
type receipt struct{ id, deliveries int64 }

type receiver struct {
	transport *Transport
	queue     transport.Address
	woken     chan struct{}
	unsure    atomic.Bool // whether it was woken for what may be another queue's, or below the floor

	drained  bool // whether the last lease got less than it asked for
	leasedAt time.Time
	// floor is the visible_at, in Unix milliseconds, from which a lease searches.
	// PostgreSQL's index keeps acknowledged messages until the next vacuum, and
	// walking them for every batch would make a long drain quadratic.
	floor     int64
	rewoundAt time.Time

	open    context.Context // ends on Close
	close   context.CancelFunc
	closing sync.Once

	mu   sync.Mutex
	held map[receipt]struct{}
}

// OpenReceiver implements [transport.Transport].
func (t *Transport) OpenReceiver(ctx context.Context, queue string, _ int) (transport.Receiver, error) {
	if err := checkNames(queue); err != nil {
		return nil, err
	}
	if err := t.checkQueue(ctx, queue); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open.Err() != nil {
		return nil, errClosed
	}
	r := &receiver{transport: t, queue: transport.Address{Name: queue}, woken: make(chan struct{}, 1), held: map[receipt]struct{}{}}
	r.open, r.close = context.WithCancel(t.open)
	t.receivers[r] = struct{}{}
	if t.config.Listen != nil && t.listened == nil {
		t.listened = make(chan struct{})
		go t.listen()
	}
	return r, nil
}

func (r *receiver) Receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	untilClosed, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.open, cancel)()
	ds, err := r.receive(untilClosed, limit)
	if r.open.Err() != nil {
		r.handBack()
		return nil, errClosed
	}
	return ds, explain(ctx, r.queue, err)
}

func (r *receiver) receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	for {
		if r.drained {
			if err := r.await(ctx); err != nil {
				return nil, err
			}
		}
		ds, err := r.lease(ctx, limit)
		r.drained, r.leasedAt = err == nil && len(ds) < limit, time.Now()
		if len(ds) > 0 || err != nil {
			return ds, err
		}
	}
}

func (r *receiver) lease(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	if err := cmp.Or(ctx.Err(), r.open.Err()); err != nil {
		return nil, err
	}
	select {
	case <-r.woken: // the statement below sees whatever this announced
	default:
	}
	if r.unsure.Swap(false) || time.Since(r.rewoundAt) > rewindEvery {
		r.floor, r.rewoundAt = 0, time.Now()
	}
	// A statement that is cut off may still commit, and hide its messages for a
	// whole lease.
	finishing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(leaseGrace, cancel) })()

	t := r.transport
	var ds []*transport.Delivery
	var given receipt
	var frame []byte
	err := t.change(finishing, t.dialect.lease, []any{r.queue.Name, limit, milliseconds(t.config.Lease), r.floor}, func(rows *sql.Rows) error {
		if err := rows.Scan(&given.id, &given.deliveries, &frame, &r.floor); err != nil {
			return err
		}
		d := &transport.Delivery{Redelivered: given.deliveries > 1, Deliveries: int(given.deliveries), Receipt: given}
		d.Envelope, _, d.Malformed = transport.Unframe(frame)
		ds = append(ds, d)
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(ds, func(a, b *transport.Delivery) int { return cmp.Compare(receiptOf(a).id, receiptOf(b).id) })
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, d := range ds {
		r.held[receiptOf(d)] = struct{}{}
	}
	return ds, nil
}

func receiptOf(d *transport.Delivery) receipt {
	given, _ := d.Receipt.(receipt)
	return given
}

func (r *receiver) Close() error {
	r.closing.Do(func() {
		r.close()
		r.handBack()
		r.transport.mu.Lock()
		defer r.transport.mu.Unlock()
		delete(r.transport.receivers, r)
	})
	return nil
}
