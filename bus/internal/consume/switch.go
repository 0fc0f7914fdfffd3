package consume

import (
	"context"
	"sync"
)

// Switch pauses and resumes fetching. The zero Switch is on.
type Switch struct {
	mu      sync.Mutex
	resumed chan struct{}      // not nil while paused
	stop    context.CancelFunc // of the current fetch
}

// Pause stops fetching. Running jobs go on, and waiting ones are released.
func (s *Switch) Pause() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.resumed == nil {
		s.resumed = make(chan struct{})
	}
	if s.stop != nil {
		s.stop()
	}
}

// Resume undoes Pause.
func (s *Switch) Resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.resumed != nil {
		close(s.resumed)
		s.resumed = nil
	}
}

// Paused reports whether the switch is off.
func (s *Switch) Paused() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.resumed != nil
}

// whileOn waits until the switch is on, and returns a context that ends when
// it is turned off.
func (s *Switch) whileOn(ctx context.Context) (context.Context, context.CancelFunc, error) {
	for ctx.Err() == nil {
		s.mu.Lock()
		resumed := s.resumed
		if resumed == nil {
			defer s.mu.Unlock()
			ctx, s.stop = context.WithCancel(ctx)
			return ctx, s.stop, nil
		}
		s.mu.Unlock()
		select {
		case <-resumed:
		case <-ctx.Done():
		}
	}
	return nil, nil, ctx.Err()
}
