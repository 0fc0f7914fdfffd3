// Package replies receives the replies to one bus's requests.
//
// A [Desk] opens a reply queue for the first request, renews it in the background,
// and removes it when the bus closes. Each [Call] has a token, and gets the first
// message that bears it. Any other message is acknowledged and dropped.
//
// These must stay true:
//
//   - Receiving waits for no handler, memory budget or store.
//   - A queue that has gone is never made again: replies may have been lost with
//     it, so its calls fail, and the next request opens a queue with a new name.
//   - Nothing of a call remains once it is closed.
package replies

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/claimbus/claimbus/bus/internal/outage"
	"github.com/claimbus/claimbus/bus/transport"
)

// Desk is safe for concurrent use.
type Desk struct {
	transport transport.Transport
	logger    *slog.Logger
	life      context.Context
	end       context.CancelCauseFunc
	running   sync.WaitGroup

	sweeping, sweepingForOthers sync.Once

	opening *semaphore.Weighted // guards queue
	queue   *queue
}

// New returns a desk, which does nothing until its first call.
func New(t transport.Transport, logger *slog.Logger) *Desk {
	d := &Desk{transport: t, logger: logger, opening: semaphore.NewWeighted(1)}
	d.life, d.end = context.WithCancelCause(context.Background())
	return d
}

// Close fails the calls that are left, and removes the queue.
func (d *Desk) Close() {
	d.end(outage.ErrClosed)
	_ = d.opening.Acquire(context.Background(), 1) // an opening ends with life
	defer d.opening.Release(1)
	d.running.Wait()
}

// Begin returns a call once its reply can be received. The caller must close it.
func (d *Desk) Begin(ctx context.Context) (*Call, error) {
	q, err := d.currentQueue(ctx)
	if err != nil {
		return nil, err
	}
	c := &Call{Token: rand.Text(), Queue: q.name, queue: q}
	c.Over, c.end = context.WithCancelCause(q.life)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.calls[c.Token] = c
	return c, nil
}

func (d *Desk) currentQueue(ctx context.Context) (*queue, error) {
	host, ok := d.transport.(transport.ReplyHost)
	if !ok {
		return nil, fmt.Errorf("%w: the transport %q cannot make a reply queue", errors.ErrUnsupported, d.transport.Caps().System)
	}
	if err := d.opening.Acquire(ctx, 1); err != nil {
		return nil, fmt.Errorf("%w: the reply queue is not ready: %w", transport.ErrUnavailable, err)
	}
	defer d.opening.Release(1)
	if d.life.Err() != nil {
		return nil, outage.ErrClosed
	}
	if d.queue == nil || d.queue.life.Err() != nil {
		d.queue = d.startQueue(host)
	}
	return d.queue, d.queue.awaitCreated(ctx)
}

// Call is one request that awaits its reply.
type Call struct {
	Token string
	Queue string // in which the reply is expected
	// Over ends once there is a [Call.Result].
	Over context.Context

	queue *queue
	end   context.CancelCauseFunc
	// Guarded by queue.mu.
	result *transport.Delivery
}

// Result is the reply, a notice that stands in for it, or the reason why neither
// can arrive any more.
func (c *Call) Result() (*transport.Delivery, error) {
	c.queue.mu.Lock()
	defer c.queue.mu.Unlock()
	if c.result == nil {
		return nil, context.Cause(c.Over)
	}
	return c.result, nil
}

// Close makes any later reply a late one.
func (c *Call) Close() {
	c.end(nil)
	c.queue.mu.Lock()
	defer c.queue.mu.Unlock()
	delete(c.queue.calls, c.Token)
}

type transactionKey struct{}

// InTransaction says whether a context belongs to an open inbox transaction.
func InTransaction(ctx context.Context, inside bool) context.Context {
	return context.WithValue(ctx, transactionKey{}, inside)
}

// IsInTransaction reads what [InTransaction] said last.
func IsInTransaction(ctx context.Context) bool {
	inside, _ := ctx.Value(transactionKey{}).(bool)
	return inside
}
