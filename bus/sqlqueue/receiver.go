package sqlqueue

import (
	"cmp"
	"context"
	"database/sql"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

const (
	// leaseGrace is how long a lease that is being taken may outlast its context.
	leaseGrace = 500 * time.Millisecond
	// closeTimeout is how long Close tries to hand messages back.
	closeTimeout = 2 * time.Second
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
	err := t.change(finishing, t.dialect.lease, []any{r.queue.Name, limit, milliseconds(t.config.Lease), r.floor}, func(rows *sql.Rows) error {
		var given receipt
		var frame []byte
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

// change runs one statement that writes, and scans each row that it returns.
func (t *Transport) change(ctx context.Context, query string, args []any, scan func(*sql.Rows) error) error {
	return t.write(ctx, func(conn *sql.Conn) error {
		rows, err := conn.QueryContext(ctx, query, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			if err := scan(rows); err != nil {
				return err
			}
		}
		return rows.Err()
	})
}

func (r *receiver) Settle(ctx context.Context, op transport.Op, ds []*transport.Delivery, errs []error) {
	receipts := make([]receipt, len(ds))
	for i, d := range ds {
		receipts[i] = receiptOf(d)
	}
	matched, err := r.settle(ctx, op, receipts)
	if err != nil {
		transport.FailAll(errs, explain(ctx, r.queue, err))
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, given := range receipts {
		if !matched[given] {
			errs[i] = transport.ErrLeaseLost
		}
		if !matched[given] || op != transport.Extend {
			delete(r.held, given)
		}
	}
}

func (r *receiver) settle(ctx context.Context, op transport.Op, receipts []receipt) (matched map[receipt]bool, err error) {
	t := r.transport
	ids, deliveries := make([]int64, len(receipts)), make([]int64, len(receipts))
	for i, given := range receipts {
		ids[i], deliveries[i] = given.id, given.deliveries
	}
	query, args := t.dialect.ack, []any{t.dialect.array(ids), t.dialect.array(deliveries)}
	switch op {
	case transport.Release:
		query = t.dialect.release
		defer t.wake(anyQueue)
	case transport.Extend:
		query, args = t.dialect.extend, append(args, milliseconds(t.config.Lease))
	}
	matched = make(map[receipt]bool, len(receipts))
	return matched, t.change(ctx, query, args, func(rows *sql.Rows) error {
		var given receipt
		err := rows.Scan(&given.id, &given.deliveries)
		matched[given] = true
		return err
	})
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

// handBack releases what r holds. If it cannot, the leases end by themselves.
func (r *receiver) handBack() {
	r.mu.Lock()
	held := slices.Collect(maps.Keys(r.held))
	clear(r.held)
	r.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for receipts := range slices.Chunk(held, maxBatch) {
		_, _ = r.settle(ctx, transport.Release, receipts)
	}
}
