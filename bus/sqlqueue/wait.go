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
	err := t.db.QueryRowContext(ctx, t.dialect.due, queue).Scan(&ms)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		return 0, transport.ErrNoRoute
	case err != nil || !ms.Valid:
		return math.MaxInt64, err
	}
	return time.Duration(min(max(ms.Int64, 0), time.Hour.Milliseconds())) * time.Millisecond, nil
}

// await returns when the queue may have a message. justMissed says that the
// last try found none.
func (r *receiver) await(ctx context.Context, idleSince time.Time, justMissed bool) error {
	d := &r.transport.dialect
	for ; ; justMissed = false {
		due, err := r.transport.nextDue(ctx, r.queue.Name)
		if err != nil || due == 0 && !justMissed {
			return err
		}
		// A queue that was busy a moment ago will probably be so again.
		poll := min(max(time.Since(idleSince)/8, d.shortestPoll), d.longestPoll)
		if due > 0 { // otherwise another session has the message locked
			poll = min(poll, due)
		}
		select {
		case <-time.After(poll):
		case certain := <-r.woken:
			if certain {
				return nil
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// wake tells this process's receivers that an address got a message. After a
// topic, or a queue with no name, each has to look whether its own queue did.
func (t *Transport) wake(to transport.Address) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for r := range t.receivers {
		if certain := to == r.queue; certain || to.Topic || to.Name == "" {
			select {
			case r.woken <- certain:
			default:
			}
		}
	}
}

// listen runs until Close. While it fails, receivers poll, and they report
// whatever is wrong with the database.
func (t *Transport) listen() {
	defer close(t.listened)
	for {
		err := t.config.Listen(t.open, t.db, named(t.config.TablePrefix, channel), func(queue string) {
			t.wake(transport.Address{Name: queue})
		})
		if errors.Is(err, errors.ErrUnsupported) || pause.For(t.open, time.Second) != nil {
			return
		}
	}
}
