package sqlqueue

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/claimbus/claimbus/bus/internal/queuetable"
	"github.com/claimbus/claimbus/bus/transport"
)

// receiver adds waiting to a reader of the table.
type receiver struct {
	transport *Transport
	queue     string
	rows      *queuetable.Reader

	woken chan struct{}
	// certain says that it was woken for a new message, and need not look first.
	certain  atomic.Bool
	drained  bool // whether the last lease got all that there was
	leasedAt time.Time
	busyAt   time.Time // when it last got a message

	open    context.Context // ends on Close
	close   context.CancelFunc
	closing sync.Once
}

// OpenReceiver implements [transport.Transport].
func (t *Transport) OpenReceiver(ctx context.Context, queue string, _ int) (transport.Receiver, error) {
	if err := checkNames(queue); err != nil {
		return nil, err
	}
	if err := t.checkQueue(ctx, queue); err != nil {
		return nil, err
	}
	return t.newReceiver(queue, t.table.Reader(queue))
}

func (t *Transport) newReceiver(queue string, rows *queuetable.Reader) (transport.Receiver, error) {
	r := &receiver{transport: t, queue: queue, rows: rows, woken: make(chan struct{}, 1)}
	r.open, r.close = context.WithCancel(t.open)
	if err := t.watcher.add(r); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *receiver) Receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	if r.open.Err() != nil {
		return nil, errClosed
	}
	untilClosed, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.open, cancel)()
	ds, err := r.receive(untilClosed, limit)
	if r.open.Err() != nil {
		r.handBack()
		return nil, errClosed
	}
	return ds, aboutQueue(r.queue, err)
}

func (r *receiver) receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	for {
		if r.drained {
			if err := r.await(ctx); err != nil {
				return nil, err
			}
		}
		select {
		case <-r.woken: // the lease below sees whatever this announced
		default:
		}
		r.certain.Store(false)
		ds, err := r.rows.Take(ctx, limit)
		r.drained = err == nil && len(ds) < limit && !r.rows.More()
		r.leasedAt = time.Now()
		if len(ds) > 0 || err != nil {
			r.busyAt = r.leasedAt
			return ds, err
		}
	}
}

// await returns when the queue may have a message. A receiver polls only while
// it is busy. Then it leaves that to the watcher.
func (r *receiver) await(ctx context.Context) error {
	pace := r.transport.pace
	for wait := pace.shortestPoll - time.Since(r.leasedAt); ; {
		select {
		case <-time.After(wait):
		case <-r.woken:
			if r.certain.Load() {
				return nil
			}
		case <-ctx.Done():
			return ctx.Err()
		}
		r.rows.Rewind()
		due, err := r.rows.NextDue(ctx)
		if err != nil || due == 0 {
			return err
		}
		wait = due
		// A queue that was busy a moment ago will probably be so again.
		if poll := max(time.Since(r.busyAt)/8, pace.shortestPoll); poll < pace.longestPoll {
			wait = min(poll, due)
		}
	}
}

// wake ends the receiver's wait. Unless a message is certain, it looks first.
func (r *receiver) wake(certain bool) {
	if certain {
		r.certain.Store(true)
	} else {
		r.rows.Rewind()
	}
	select {
	case r.woken <- struct{}{}:
	default:
	}
}

func (r *receiver) Settle(ctx context.Context, op transport.Op, ds []*transport.Delivery, errs []error) {
	freedGroup := r.rows.Settle(ctx, op, ds, errs)
	for i, err := range errs {
		errs[i] = aboutQueue(r.queue, err)
	}
	if op == transport.Release || freedGroup {
		r.transport.watcher.wake(r.queue, false)
	}
}

func (r *receiver) handBack() {
	if r.rows.HandBack() {
		r.transport.watcher.wake(r.queue, false)
	}
}

func (r *receiver) Close() error {
	r.closing.Do(func() {
		r.close()
		r.handBack()
		r.transport.watcher.remove(r)
	})
	return nil
}
