package consume

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
)

// session is the life of one receiver. It lasts past its last Receive, until
// its deliveries are settled, while the next session already runs.
type session struct {
	*runner
	receiver   transport.Receiver
	pusher     transport.Pusher // nil if the receiver pulls
	intake     context.Context  // ends when the session stops fetching
	stopIntake context.CancelCauseFunc
	exclusive  bool            // see transport.Exclusive
	over       context.Context // ends when the receiver closes
	end        context.CancelFunc
	helpers    sync.WaitGroup
	changed    chan struct{} // a lease ended
	resized    chan struct{} // the window changed

	// Deliveries that share a Lost channel share a parent context.
	admitting sync.Mutex
	parents   map[<-chan struct{}]context.Context

	mu          sync.Mutex
	leases      map[*Lease]struct{}
	lastOfGroup map[string]*Lease
	kept        []*Lease    // see keepUntilClosed
	queued      [3][]*Lease // by transport.Op
	closed      bool        // the receiver is
	settlers    int
	window      window
	fetching    fetching
	packing     packing
}

func (r *runner) newSession(intake context.Context, receiver transport.Receiver) *session {
	s := &session{
		runner: r, receiver: receiver, lastOfGroup: map[string]*Lease{}, parents: map[<-chan struct{}]context.Context{}, leases: map[*Lease]struct{}{},
		changed: make(chan struct{}, 1), resized: make(chan struct{}, 1), packing: newPacking(),
		window: window{size: r.leastWindow(), least: r.leastWindow(), most: r.MaxPrefetch, since: time.Now()},
	}
	s.over, s.end = context.WithCancel(r.settling)
	s.intake, s.stopIntake = context.WithCancelCause(intake)
	_, s.exclusive = receiver.(transport.Exclusive)
	if !s.exclusive {
		s.pusher, _ = receiver.(transport.Pusher)
	}
	if r.OnlyNested {
		s.setWidth(r.MaxPrefetch)
	}
	if r.caps.Lease > 0 {
		s.helpers.Go(s.renew)
	}
	if s.pusher != nil {
		s.helpers.Go(s.steerPrefetch)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.live[s] = true
	return s
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// newLeases is for a caller who holds s.admitting.
func (s *session) newLeases(deliveries []*transport.Delivery) []*Lease {
	leases, now := make([]*Lease, len(deliveries)), time.Now()
	for i, d := range deliveries {
		l := &Lease{Delivery: d, session: s, renewed: now, depth: wire.Depth(d.Headers)}
		if s.Ordered {
			l.group = groupOf(d)
		}
		l.ctx, l.cancel = context.WithCancelCause(s.parentOf(d))
		l.job = s.Admit(l)
		if pack, ok := l.job.(Pack); ok {
			l.pack = pack
			l.packed = pack.Count()
		}
		leases[i] = l
	}
	return leases
}

// admit takes deliveries in hand, and returns those that can run now.
func (s *session) admit(deliveries []*transport.Delivery) []*Lease {
	s.admitting.Lock()
	defer s.admitting.Unlock()
	leases := s.newLeases(deliveries)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notePacks(leases)
	runnable := leases[:0]
	for _, l := range leases {
		s.leases[l] = struct{}{}
		first := s.join(l)
		if first && l.pack != nil {
			s.startPack(l)
		} else if first {
			runnable = append(runnable, l)
		}
	}
	s.steerForPacks()
	return runnable
}

func (s *session) parentOf(d *transport.Delivery) context.Context {
	if d.Lost == nil {
		return s.work
	}
	lost := d.Lost
	if parent, ok := s.parents[lost]; ok {
		return parent
	}
	maps.DeleteFunc(s.parents, func(_ <-chan struct{}, parent context.Context) bool { return parent.Err() != nil })
	parent, cancel := context.WithCancelCause(s.work)
	s.parents[lost] = parent
	s.helpers.Go(func() {
		select {
		case <-lost:
		case <-s.over.Done():
		}
		cancel(transport.ErrLeaseLost)
	})
	return parent
}

func (s *session) steerPrefetch() {
	for {
		select {
		case <-s.resized:
			s.mu.Lock()
			s.window.fitPacks(s.deliveriesInHand(), s.messagesInHand()) // the limit may have changed
			size := s.window.prefetch()
			s.mu.Unlock()
			s.setPrefetch(size, openTimeout)
		case <-s.intake.Done():
			s.setPrefetch(0, stageTimeout)
			return
		}
	}
}

// setPrefetch leaves any failure for Receive to report.
func (s *session) setPrefetch(n int, timeout time.Duration) {
	ctx, cancel := context.WithTimeout(s.over, timeout)
	defer cancel()
	_ = s.pusher.SetPrefetch(ctx, n)
}

// drain hands back what has not started, waits for the rest, and closes.
func (s *session) drain() {
	<-s.intake.Done()
	s.release(func(l *Lease) bool { return !l.started })
	if s.exclusive {
		s.helpers.Go(s.keepLateArrivals)
	}
	for s.over.Err() == nil {
		s.mu.Lock()
		left := len(s.leases)
		s.mu.Unlock()
		if left == 0 {
			break
		}
		select {
		case <-s.changed:
		case <-s.over.Done():
		}
	}
	s.end()
	_ = s.receiver.Close()
	s.helpers.Wait()
	s.mu.Lock()
	kept := s.kept
	s.kept = nil
	s.closed = true
	s.mu.Unlock()
	for _, l := range kept {
		l.cancel(nil)
		l.job.Done()
	}
	s.runner.mu.Lock()
	defer s.runner.mu.Unlock()
	delete(s.live, s)
}

func (s *session) release(which func(*Lease) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for l := range s.leases {
		if which(l) {
			s.finish(l, transport.Release)
		}
	}
}
