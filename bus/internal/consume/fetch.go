package consume

import (
	"context"
	"errors"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/bus/transport"
)

// fetching is the Receive calls under way, guarded by the session's mu.
type fetching struct {
	fetchers int
	asked    int // deliveries that they may yet bring
}

// receive fetches until the intake ends or the receiver fails. Where a call
// brings few messages, full batches make it run more calls side by side.
func (s *session) receive() (bool, error) {
	group, ctx := errgroup.WithContext(s.intake)
	var received atomic.Bool
	var fetch func() error
	fetch = func() error {
		for {
			limit, err := s.awaitRoom(ctx)
			if limit == 0 {
				return err
			}
			deliveries, err := s.receiver.Receive(ctx, limit)
			if len(deliveries) > 0 && !received.Swap(true) {
				s.Report(nil)
			}
			s.dispatch(deliveries)
			if err != nil {
				return err
			}
			switch s.fetched(limit, len(deliveries)) {
			case +1:
				group.Go(fetch)
			case -1:
				return nil
			}
		}
	}
	s.fetching.fetchers = 1
	group.Go(fetch)
	err := group.Wait()
	if cause := context.Cause(s.intake); errors.Is(cause, errOutOfTurn) {
		err = cause
	}
	return received.Load(), err
}

// awaitRoom reserves room in the window, and returns how much. It returns none
// to a fetcher that is not needed. A pushing broker keeps to the window itself,
// and whatever it has pushed must be taken, so that its blobs are held.
func (s *session) awaitRoom(ctx context.Context) (int, error) {
	for ctx.Err() == nil {
		s.mu.Lock()
		room := s.window.deliveriesFor(s.window.limit()-s.messagesInHand()) - s.fetching.asked
		if s.pusher != nil || s.exclusive {
			room = s.MaxPrefetch
		}
		room = max(min(room, max(s.caps.MaxBatch, 1)), 0)
		s.fetching.asked += room
		spare := room == 0 && s.fetching.fetchers > 1
		if spare {
			s.fetching.fetchers--
		}
		s.mu.Unlock()
		if room > 0 || spare {
			return room, nil
		}
		select {
		case <-s.changed:
		case <-ctx.Done():
		}
	}
	return 0, ctx.Err()
}

// fetched frees a reservation, and returns the change in the number of fetchers.
func (s *session) fetched(asked, got int) (change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f := &s.fetching
	f.asked -= asked
	switch {
	case got == s.caps.MaxBatch && f.fetchers < s.caps.Receives:
		change = +1
	case got < s.caps.MaxBatch && f.fetchers > 1:
		change = -1
	}
	f.fetchers += change
	return change
}

func (s *session) dispatch(deliveries []*transport.Delivery) {
	for _, l := range s.admit(deliveries) {
		if s.exclusive { // it may deliver more than MaxPrefetch, and all must be taken
			s.dispatchSoon(l)
		} else {
			s.dispatchOne(l)
		}
	}
}

func (s *session) dispatchOne(l *Lease) {
	if l.depth > 0 {
		go s.offer(l)
		return
	}
	select {
	case s.queueFor(l) <- l:
	case <-s.intake.Done():
	}
}

func (s *session) queueFor(l *Lease) chan<- *Lease {
	if l.job.Urgent() {
		return s.urgent
	}
	return s.fresh
}
