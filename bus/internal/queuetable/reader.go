package queuetable

import (
	"cmp"
	"context"
	"database/sql"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/sqldb"
)

const (
	// leaseGrace is how long a lease that is being taken may outlast its context.
	leaseGrace = 500 * time.Millisecond
	// rewindEvery is how long a busy reader can overlook a message that was
	// committed below its floor.
	rewindEvery = time.Second
)

// receipt names one delivery. It stops matching its row when the message is
// delivered again.
type receipt struct {
	id, deliveries int64
	run            *run // nil unless the message is in a line
}

func receiptOf(d *transport.Delivery) receipt {
	given, _ := d.Receipt.(receipt)
	return given
}

// Reader leases the messages of one queue, and remembers which it holds. One
// goroutine calls Take, while any others settle.
type Reader struct {
	table   *Table
	queue   string
	ordered bool

	// These are for an ordered reader.
	pacer       *pacer // may be nil
	front       front
	overtakenAt time.Time // when another reader last had some of that
	passedAt    time.Time // when the last whole pass began
	passedOver  bool      // whether the last pass had only lines that are soon free left to take from

	// floor is the visible_at, in Unix milliseconds, from which a lease searches.
	// PostgreSQL's index keeps acknowledged messages until the next vacuum, and
	// walking them for every batch would make a long drain quadratic.
	floor     int64
	rewoundAt time.Time
	rewind    atomic.Bool

	mu   sync.Mutex
	held map[receipt]struct{}
}

// Reader does no I/O, and needs no declared queue.
func (t *Table) Reader(queue string) *Reader {
	return &Reader{table: t, queue: queue, held: map[receipt]struct{}{}}
}

// Rewind makes the next Take search from the front of the queue. Any goroutine
// may call it.
func (r *Reader) Rewind() { r.rewind.Store(true) }

// Take leases up to limit ready messages. It does not wait for any.
func (r *Reader) Take(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if r.rewind.Swap(false) || time.Since(r.rewoundAt) > rewindEvery {
		r.floor = 0
		r.rewoundAt = time.Now()
	}
	// A statement that is cut off may still commit, and hide its messages for a
	// whole lease.
	finishing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(leaseGrace, cancel) })()

	lease := func() ([]*transport.Delivery, error) {
		if r.ordered {
			return r.leaseInOrder(finishing, ctx, limit)
		}
		return r.lease(finishing, limit)
	}
	ds, err := lease()
	// SQLite may write the rows anew, and a full disk has room for only a few.
	for sqldb.Full(err) && limit > 1 {
		limit = max(limit/4, 1)
		ds, err = lease()
	}
	if err != nil {
		return nil, classify(ctx, err)
	}
	slices.SortFunc(ds, func(a, b *transport.Delivery) int { return cmp.Compare(receiptOf(a).id, receiptOf(b).id) })
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, d := range ds {
		r.held[receiptOf(d)] = struct{}{}
	}
	return ds, nil
}

func (r *Reader) lease(ctx context.Context, limit int) (ds []*transport.Delivery, err error) {
	t := r.table
	args := []any{r.queue, limit, milliseconds(t.lease), r.floor}
	err = t.db.Write(ctx, sqldb.Tidies, func(q sqldb.Querier) error {
		ds = nil
		var given receipt
		var frame []byte
		return sqldb.EachRow(ctx, q, t.dialect.lease, args, func(rows *sql.Rows) error {
			if err := rows.Scan(&given.id, &given.deliveries, &frame, &r.floor); err != nil {
				return err
			}
			ds = append(ds, newDelivery(given, frame))
			return nil
		})
	})
	return ds, err
}

func newDelivery(given receipt, frame []byte) *transport.Delivery {
	d := &transport.Delivery{Redelivered: given.deliveries > 1, Deliveries: int(given.deliveries), Receipt: given}
	d.Envelope, _, d.Malformed = transport.Unframe(frame)
	return d
}
