package remote

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/staged"
)

const (
	// A stream keeps its slot only this long. So a burst of short ones shares a
	// few sessions, and long ones cannot starve the calls that they wait for.
	streamSlotTime = 250 * time.Millisecond
	pingAfter      = time.Second
	closeAfter     = 30 * time.Second
	// After a server refuses one more login, calls share the sessions that exist
	// for this long.
	shareFor = 5 * time.Second
)

// pool is a [staged.Source].
type pool struct {
	login   func(*Line) (Session, error)
	timeout time.Duration
	slots   chan struct{}

	mu          sync.Mutex
	idle        []*session // the most recently used last
	lastFailure time.Time
	closed      bool

	inUse     int           // sessions that are lent, or are logging in
	returned  chan struct{} // closed and replaced to wake the calls that wait for one
	fullUntil time.Time
}

func (p *pool) Acquire(ctx context.Context, pace staged.Pace) (staged.Conn, func(error), error) {
	select {
	case p.slots <- struct{}{}:
	case <-ctx.Done():
		return nil, nil, ctx.Err()
	}
	freeSlot := sync.OnceFunc(func() { <-p.slots })
	s, err := p.takeOrShare(ctx)
	if err != nil {
		freeSlot()
		return nil, nil, err
	}
	stopTimer := func() bool { return false }
	if pace == staged.CallerPace {
		stopTimer = time.AfterFunc(streamSlotTime, freeSlot).Stop
	}
	return s, func(outcome error) {
		stopTimer()
		p.give(s, outcome)
		freeSlot()
	}, nil
}

// takeOrShare keeps a store working on a server that allows fewer logins than
// the pool has slots. It gives up if no session comes back, since their holders
// may be waiting for this very call.
func (p *pool) takeOrShare(ctx context.Context) (*session, error) {
	for {
		stalled := p.awaitRoom(ctx)
		s, err := p.take(ctx)
		if err == nil {
			return s, nil
		}
		full := errors.Is(err, ErrServerFull)
		p.mu.Lock()
		p.inUse--
		others := p.inUse + len(p.idle)
		if full {
			p.fullUntil = time.Now().Add(shareFor)
		}
		if p.inUse == 0 {
			p.wakeWaiters()
		}
		p.mu.Unlock()
		if !full || stalled || others == 0 {
			return nil, err
		}
	}
}

// awaitRoom counts one more session as in use. If the server is full, it first
// waits for an idle one, and reports whether it did so in vain.
func (p *pool) awaitRoom(ctx context.Context) (stalled bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !stalled && len(p.idle) == 0 && p.inUse > 0 && time.Now().Before(p.fullUntil) {
		returned := p.returned
		p.mu.Unlock()
		select {
		case <-returned:
		case <-time.After(shareFor):
			stalled = true
		case <-ctx.Done():
			stalled = true
		}
		p.mu.Lock()
	}
	p.inUse++
	return stalled
}

func (p *pool) wakeWaiters() {
	close(p.returned)
	p.returned = make(chan struct{})
}

func (p *pool) take(ctx context.Context) (*session, error) {
	s, doubtful, err := p.popIdle()
	if err != nil {
		return nil, err
	}
	if s != nil {
		s.begin(ctx)
		if !doubtful || s.Ping() == nil {
			return s, nil
		}
		s.close()
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		p.closeIdle(func(*session) bool { return true }) // they have idled even longer
	}
	s = &session{line: newLine(p.timeout)}
	s.begin(ctx)
	s.Session, err = p.login(s.line)
	if err != nil {
		err = s.line.explain(err)
		s.close()
		return nil, err
	}
	return s, nil
}

// popIdle returns nil if no session is idle. One that may have died is checked
// first, since a streamed put cannot be tried again.
func (p *pool) popIdle() (s *session, doubtful bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, false, staged.ErrClosed
	}
	last := len(p.idle) - 1
	if last < 0 {
		return nil, false, nil
	}
	s = p.idle[last]
	p.idle = slices.Delete(p.idle, last, last+1)
	s.expiry.Stop()
	return s, time.Since(s.idleSince) > pingAfter || !s.idleSince.After(p.lastFailure), nil
}

// give keeps a session only if its work went well: after a failure, a reply
// may be still to come.
func (p *pool) give(s *session, outcome error) {
	healthy := s.end() && (outcome == nil || errors.Is(outcome, blobstore.ErrNotFound))
	p.mu.Lock()
	p.inUse--
	p.wakeWaiters()
	keep := healthy && !p.closed
	if keep {
		s.idleSince = time.Now()
		s.expiry = time.AfterFunc(closeAfter, func() { p.closeIdle(func(idle *session) bool { return idle == s }) })
		p.idle = append(p.idle, s)
	} else {
		p.lastFailure = time.Now()
	}
	p.mu.Unlock()
	if !keep {
		s.close()
	}
}

func (p *pool) closeIdle(which func(*session) bool) {
	var closing []*session
	p.mu.Lock()
	p.idle = slices.DeleteFunc(p.idle, func(s *session) bool {
		if which(s) {
			s.expiry.Stop()
			closing = append(closing, s)
			return true
		}
		return false
	})
	p.mu.Unlock()
	for _, s := range closing {
		s.close()
	}
}

// Close closes the idle sessions now, and each busy one as its call ends.
func (p *pool) Close() error {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	p.closeIdle(func(*session) bool { return true })
	return nil
}
