// Package redial keeps one connection to a server, and replaces it when it
// breaks. There is one dial at a time, and the old connection is fully gone
// before it starts, so two connections never overlap.
package redial

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/claimbus/claimbus/internal/pause"
)

// ErrClosed is the error of a [Holder] after Close.
var ErrClosed = errors.New("the driver is closed")

// Conn is a connection that can break.
type Conn interface {
	// Alive reports, without waiting, whether it can still be used.
	Alive() bool
	// Close returns once nothing of the connection is left running.
	Close()
}

// Holder dials on demand. It is safe for concurrent use.
type Holder[C Conn] struct {
	dial   func(context.Context) (C, error)
	ctx    context.Context
	cancel context.CancelFunc
	pauses *backoff.ExponentialBackOff // used by the one running attempt

	mu     sync.Mutex
	latest *attempt[C]
}

// attempt is one dial. Its other fields are set once done is closed.
type attempt[C Conn] struct {
	done    chan struct{}
	conn    C
	err     error
	retryAt time.Time
}

// New returns a holder whose pauses after failed dials double from first to
// longest, with jitter, and start over after a success.
func New[C Conn](dial func(context.Context) (C, error), first, longest time.Duration) *Holder[C] {
	ctx, cancel := context.WithCancel(context.Background())
	return &Holder[C]{dial: dial, ctx: ctx, cancel: cancel, pauses: pause.Backoff(first, longest)}
}

// Get returns the connection, and waits for one dial at most. During the pause
// after a failed dial, it returns that dial's error at once.
func (h *Holder[C]) Get(ctx context.Context) (C, error) {
	var none C
	if err := ctx.Err(); err != nil {
		return none, err
	}
	a := h.current()
	if a == nil {
		return none, ErrClosed
	}
	select {
	case <-a.done:
		return a.conn, a.err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

func (h *Holder[C]) current() *attempt[C] {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ctx.Err() != nil {
		return nil
	}
	if old := h.latest; old == nil || old.spent() {
		h.latest = &attempt[C]{done: make(chan struct{})}
		go h.replace(old, h.latest)
	}
	return h.latest
}

// replace outlives the caller that started it, because others share its result.
func (h *Holder[C]) replace(old, next *attempt[C]) {
	defer close(next.done)
	old.discard()
	next.conn, next.err = h.dial(h.ctx)
	switch {
	case next.err == nil:
		h.pauses.Reset()
	case h.ctx.Err() != nil:
		next.err = ErrClosed
	default:
		next.retryAt = time.Now().Add(h.pauses.NextBackOff())
	}
}

// Close stops a running dial, and closes the connection.
func (h *Holder[C]) Close() {
	h.mu.Lock()
	h.cancel()
	last := h.latest
	h.latest = nil
	h.mu.Unlock()
	last.discard()
}

func (a *attempt[C]) spent() bool {
	select {
	case <-a.done:
	default:
		return false
	}
	if a.err != nil {
		return !time.Now().Before(a.retryAt)
	}
	return !a.conn.Alive()
}

func (a *attempt[C]) discard() {
	if a == nil {
		return
	}
	<-a.done
	if a.err == nil {
		a.conn.Close()
	}
}
