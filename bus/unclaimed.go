package bus

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

// keptFailures is how many failures keep their errors. The others are counted.
const keptFailures = 8

// unclaimedFailures are failed sends for which nobody has called Wait.
type unclaimedFailures struct {
	mu    sync.Mutex
	count int
	kept  map[*Pending]error
}

func (u *unclaimedFailures) add(p *Pending) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.count++
	if u.kept == nil {
		u.kept = map[*Pending]error{}
	}
	if len(u.kept) < keptFailures {
		u.kept[p] = sendError(p.to, p.err)
	}
}

func (u *unclaimedFailures) remove(p *Pending) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.count--
	delete(u.kept, p)
}

func (u *unclaimedFailures) err() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.count == 0 {
		return nil
	}
	summary := fmt.Errorf("%d asynchronous sends failed, and nobody waited for them", u.count)
	if u.count == 1 {
		summary = errors.New("an asynchronous send failed, and nobody waited for it")
	}
	causes := []error{summary}
	for _, err := range u.kept {
		causes = append(causes, err)
	}
	return errors.Join(causes...)
}

// handlerSends are the asynchronous sends of one run of a handler.
type handlerSends struct {
	failures unclaimedFailures

	mu       sync.Mutex
	underWay int
	idle     chan struct{} // made by wait, and closed once none is under way
	closed   bool          // the handler's result is out, so a failure cannot change it
	lastOf   map[sendGroup]*groupSend
}

// add counts a new send, unless the handler's run is over.
func (h *handlerSends) add() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed || h.idle != nil {
		return false
	}
	h.underWay++
	return true
}

// finish ends a send. It returns where it has put a failure, or nil.
func (h *handlerSends) finish(p *Pending, failed bool) *unclaimedFailures {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.underWay--
	if h.underWay == 0 && h.idle != nil {
		defer close(h.idle)
	}
	if !failed || h.closed {
		return nil
	}
	h.failures.add(p)
	return &h.failures
}

// wait returns once the sends are done, with the failures that the handler has not seen.
func (h *handlerSends) wait(ctx context.Context) error {
	h.mu.Lock()
	if h.underWay == 0 {
		h.closed = true
		h.mu.Unlock()
		return h.failures.err()
	}
	h.idle = make(chan struct{})
	h.mu.Unlock()
	select {
	case <-h.idle:
		return h.failures.err()
	case <-ctx.Done():
		return fmt.Errorf("%w: the handler's sends are not done: %w", ErrOutcomeUnknown, ctx.Err())
	}
}

func (h *handlerSends) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
}
