package delivery

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// Counts is what an endpoint has done with its messages.
type Counts struct {
	Handled, Retried, Deferred, DeadLettered, Expired, Skipped, Archived atomic.Int64
}

const (
	// stallAfter is how long messages may wait with no handler running.
	stallAfter = time.Minute
	// longHandler is how long a handler with no timeout is taken to be working,
	// unless others have taken nearly that long.
	longHandler = time.Hour
)

// progress tells an endpoint that is busy from one that is stuck.
type progress struct {
	inHand    atomic.Int64
	aside     atomic.Int64 // of those, packs, and retries that wait until they are due
	blocked   atomic.Int64 // of those, waiting for the store or the broker
	blockedBy atomic.Pointer[error]
	emptied   chan struct{} // signalled when inHand falls to zero

	mu       sync.Mutex
	working  int       // messages that have a worker
	handling int       // of those, in their handlers
	moved    time.Time // when a handler last started or ended, or work began
	longest  time.Duration
}

func newProgress() *progress { return &progress{emptied: make(chan struct{}, 1)} }

func (p *progress) enter() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.working == 0 {
		p.moved = time.Now()
	}
	p.working++
}

func (p *progress) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.working--
}

func (p *progress) handlerStarted() time.Time {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.handling++
	p.moved = now
	return now
}

func (p *progress) handlerEnded(began time.Time) {
	ran := time.Since(began)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.handling--
	p.moved = began.Add(ran)
	p.longest = max(p.longest, ran)
}

func (p *progress) settled() {
	if p.inHand.Add(-1) == 0 {
		p.signalEmptied()
	}
}

func (p *progress) signalEmptied() {
	select {
	case p.emptied <- struct{}{}:
	default:
	}
}

func (p *progress) problem(handlerTimeout time.Duration) error {
	if cause := p.blockedBy.Load(); cause != nil && p.blocked.Load() > 0 {
		return *cause
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	still := time.Since(p.moved).Round(time.Second)
	overdue := still - stallAfter
	waiting := p.inHand.Load() - p.aside.Load() - int64(p.handling)
	switch {
	case p.working == 0 || overdue <= 0:
		return nil
	case p.handling == 0:
		return fmt.Errorf("it has messages in hand, and none has reached a handler for %v", still)
	case handlerTimeout > 0 && overdue > handlerTimeout:
		return fmt.Errorf("its handlers have not returned for %v, which is past HandlerTimeout", still)
	case handlerTimeout == 0 && waiting > 0 && overdue > max(longHandler, 2*p.longest):
		return fmt.Errorf("messages are waiting, and no handler has returned for %v; if handlers take that long, set HandlerTimeout", still)
	}
	return nil
}

// InHand counts the messages that are prefetched or being handled.
func (p *Processor) InHand() int64 { return p.progress.inHand.Load() }

// AwaitEmpty waits until no message is in hand.
func (p *Processor) AwaitEmpty(ctx context.Context) error {
	for p.InHand() > 0 {
		select {
		case <-p.progress.emptied:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	p.progress.signalEmptied() // for any other waiter
	return nil
}
