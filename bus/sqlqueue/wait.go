package sqlqueue

import (
	"context"
	"database/sql"
	"errors"
	"math"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

// nextDue is how long it is until a queue has a ready message. It only reads.
func (t *Transport) nextDue(ctx context.Context, queue string) (time.Duration, error) {
	var ms sql.NullInt64
	err := t.prepared.QueryRowContext(ctx, t.dialect.due, queue).Scan(&ms)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return 0, transport.ErrNoRoute
	case err != nil || !ms.Valid:
		return math.MaxInt64, err
	}
	return time.Duration(min(max(ms.Int64, 0), time.Hour.Milliseconds())) * time.Millisecond, nil
}

// await returns when the queue may have a message.
func (r *receiver) await(ctx context.Context) error {
	d := &r.transport.dialect
	for poll := d.shortestPoll - time.Since(r.leasedAt); ; {
		select {
		case <-time.After(poll):
		case <-r.woken:
			if !r.unsure.Swap(false) {
				return nil
			}
		case <-ctx.Done():
			return ctx.Err()
		}
		r.rewoundAt = time.Time{}
		due, err := r.transport.nextDue(ctx, r.queue.Name)
		if err != nil || due == 0 {
			return err
		}
		// A queue that was busy a moment ago will probably be so again.
		poll = min(max(time.Since(r.leasedAt)/8, d.shortestPoll), d.longestPoll, due)
	}
}

// anyQueue makes every receiver look whether it has a message.
const anyQueue = ""

// wake tells the transport's receivers that a queue got a message.
func (t *Transport) wake(queue string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for r := range t.receivers {
		if queue == anyQueue {
			r.unsure.Store(true)
		} else if queue != r.queue.Name {
			continue
		}
		select {
		case r.woken <- struct{}{}:
		default:
		}
	}
}

// listen runs until Close. While it fails, receivers poll, and they report
// whatever is wrong with the database.
func (t *Transport) listen() {
	defer close(t.listened)
	for {
		err := t.config.Listen(t.open, t.db, named(t.config.TablePrefix, channel), t.wake)
		if errors.Is(err, errors.ErrUnsupported) || pause.For(t.open, time.Second) != nil {
			return
		}
	}
}
