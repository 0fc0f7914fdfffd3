package consume

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

const (
	settleTimeout = 30 * time.Second
	settleTries   = 5
)

// Lease is a delivery in this process's hands. Only its first settlement counts.
type Lease struct {
	*transport.Delivery
	session *session
	job     Job
	ctx     context.Context
	cancel  context.CancelCauseFunc
	group   string // empty unless it is in order
	depth   int

	pack     Pack       // its job, if it is a pack
	packed   int        // the members that it claims to have
	memberOf *unpacking // if it is in a pack
	index    int        // there

	loan     loan                          // guarded by nesting.mu
	lastLoan atomic.Pointer[chan struct{}] // closed once the worker is back

	// Guarded by session.mu.
	started, finished, renewing bool
	aside                       bool
	unpacking                   bool // its members settle it
	op                          transport.Op
	renewed                     time.Time
	settled                     chan error // for AckAndWait
	behind                      bool       // another lease of its group
	next                        *Lease     // of its group
	stopWaiting                 func()     // for RunAgainAt
}

// Context ends when the lease is lost or settled, or when shutdown runs out of time.
func (l *Lease) Context() context.Context { return l.ctx }

// Intake ends when the endpoint stops fetching. A job that is still waiting to
// begin should release its lease then.
func (l *Lease) Intake() context.Context { return l.session.intake }

// Ack removes the message from the queue, soon.
func (l *Lease) Ack() { l.settle(transport.Ack, nil) }

// Release hands the message back, soon.
func (l *Lease) Release() { l.settle(transport.Release, nil) }

// SetAside gives the lease's place in the prefetch to another message, while it
// waits for something other than a worker.
func (l *Lease) SetAside() {
	s := l.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if !l.finished {
		s.setAside(l, true)
	}
}

// setAside is for a caller who holds s.mu.
func (s *session) setAside(l *Lease, aside bool) {
	if l.aside == aside {
		return
	}
	l.aside = aside
	if aside {
		s.window.aside++
	} else {
		s.window.aside--
	}
	signal(s.resized)
	signal(s.changed)
	signal(s.packing.roomMade)
}

// AckAndWait removes the message from the queue, and says whether that worked.
func (l *Lease) AckAndWait() error {
	settled := make(chan error, 1)
	if !l.settle(transport.Ack, settled) {
		return transport.ErrLeaseLost
	}
	return <-settled
}

func (l *Lease) settle(op transport.Op, settled chan error) bool {
	l.session.mu.Lock()
	defer l.session.mu.Unlock()
	if l.finished {
		return false
	}
	l.settled = settled
	l.session.finish(l, op)
	return true
}

// start reports whether the job is still to run.
func (l *Lease) start() bool {
	s := l.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if l.ctx.Err() != nil || s.intake.Err() != nil {
		s.finish(l, transport.Release)
	}
	l.started = !l.finished
	return l.started
}

// finish queues the lease's last operation. During a renewal it waits for that,
// since a broker may take only the newest receipt. The caller holds s.mu.
func (s *session) finish(l *Lease, op transport.Op) {
	if l.finished {
		return
	}
	l.finished = true
	l.op = op
	if !l.renewing {
		s.enqueue(l, op)
	}
	if s.Ordered {
		s.leaveLine(l, op)
	}
}

func (s *session) enqueue(l *Lease, op transport.Op) {
	if l.memberOf != nil {
		l.memberOf.settle(l)
		return
	}
	s.queued[op] = append(s.queued[op], l)
	// One more settler than the broker needs keeps renewals from waiting.
	if limit := max(s.caps.Concurrency, 1); s.settlers < limit || op == transport.Extend && s.settlers == limit {
		s.settlers++
		go s.settleQueued()
	}
}

// renew extends each lease when a third of it has passed.
func (s *session) renew() {
	for pause.For(s.over, s.caps.Lease/6) == nil {
		s.mu.Lock()
		for l := range s.leases {
			switch age := time.Since(l.renewed); {
			case l.finished || l.InPack() || errors.Is(context.Cause(l.ctx), transport.ErrLeaseLost):
			case age >= s.caps.Lease:
				l.cancel(transport.ErrLeaseLost)
			case age >= s.caps.Lease/3 && !l.renewing:
				l.renewing = true
				s.enqueue(l, transport.Extend)
			}
		}
		s.mu.Unlock()
	}
}

// settleQueued sends whatever is queued, in batches, until nothing is.
func (s *session) settleQueued() {
	for {
		runtime.Gosched() // handlers that are about to finish fill the batch
		op, batch := s.takeBatch()
		if batch == nil {
			return
		}
		began := time.Now()
		errs := s.call(op, batch)
		if op == transport.Extend {
			s.extended(batch, errs, began)
		} else {
			s.ended(op, batch, errs)
		}
	}
}

func (s *session) takeBatch() (transport.Op, []*Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, op := range []transport.Op{transport.Extend, transport.Ack, transport.Release} {
		if n := min(len(s.queued[op]), max(s.caps.MaxBatch, 1)); n > 0 {
			batch := slices.Clone(s.queued[op][:n])
			s.queued[op] = slices.Delete(s.queued[op], 0, n)
			return op, batch
		}
	}
	s.settlers--
	return 0, nil
}

// call settles a batch. It repeats an acknowledgement that the broker could not
// take, since a lost one means handling the message twice.
func (s *session) call(op transport.Op, batch []*Lease) []error {
	ctx, cancel := context.WithTimeout(s.over, settleTimeout)
	defer cancel()
	deliveries, errs := make([]*transport.Delivery, len(batch)), make([]error, len(batch))
	for i, l := range batch {
		deliveries[i] = l.Delivery
	}
	s.receiver.Settle(ctx, op, deliveries, errs)

	for try := 1; try < settleTries && op == transport.Ack && s.caps.Lease > 0; try++ {
		var again []int
		deliveries = deliveries[:0]
		for i, err := range errs {
			if transport.Temporary(err) {
				again = append(again, i)
				deliveries = append(deliveries, batch[i].Delivery)
			}
		}
		if again == nil || pause.For(ctx, firstPause<<try) != nil {
			break
		}
		results := make([]error, len(again))
		s.receiver.Settle(ctx, op, deliveries, results)
		for j, i := range again {
			errs[i] = results[j]
		}
	}
	return errs
}

func (s *session) extended(batch []*Lease, errs []error, at time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, l := range batch {
		if errs[i] == nil {
			l.renewed = at
		} else if errors.Is(errs[i], transport.ErrLeaseLost) {
			l.cancel(transport.ErrLeaseLost)
		}
		l.renewing = false
		if l.finished {
			s.enqueue(l, l.op)
		}
	}
}

func (s *session) ended(op transport.Op, batch []*Lease, errs []error) {
	var failure error
	kept := s.exclusive && op == transport.Release && s.keepUntilClosed(batch)
	for i, l := range batch {
		l.cancel(nil)
		if !kept {
			l.job.Done()
		}
		if l.settled != nil {
			l.settled <- errs[i]
		}
		if errs[i] != nil && !errors.Is(errs[i], transport.ErrLeaseLost) {
			failure = errs[i]
		}
	}
	if failure != nil && op == transport.Ack {
		s.Logger.Warn("claimbus: an acknowledgement failed, so its message will come again", "error", failure)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range batch {
		delete(s.leases, l)
		s.setAside(l, false)
		s.forgetPacked(l)
	}
	if op == transport.Ack && s.window.count(len(batch)) {
		signal(s.resized)
	}
	s.steerForPacks()
	signal(s.changed)
}
