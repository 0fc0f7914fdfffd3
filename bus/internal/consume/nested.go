package consume

import (
	"context"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/internal/pause"
)

// A job may wait for the reply to a request, and that request, or one that it
// leads to, may come to this very queue. Two things keep that from deadlock.
//
// A waiting job lends its worker to deeper requests: those for which more
// handlers wait than for its own message. So the deepest always finds a worker,
// and other messages never run more than Concurrency at a time.
//
// And when nothing moves, the runner digs for the request, which may stand
// behind a backlog. It opens the window wide, and once that is full, it
// postpones messages that have not started.

const (
	// widenAfter and postponeAfter are how long nothing must have moved. Most
	// waits are for a slow service, where digging is of no use.
	widenAfter    = time.Second
	postponeAfter = 10 * time.Second
	// postponeSoon replaces them once requests are known to come back here.
	postponeSoon = time.Second
	postponeBy   = 10 * time.Second

	firstLook, slowestLook = 20 * time.Millisecond, 2 * time.Second
)

// nesting is a runner's state for jobs that wait for replies.
type nesting struct {
	// A request from a handler is offered on toWorkers, and on each of toLent
	// below its depth. None has a buffer, so exactly one worker takes it.
	toWorkers chan *Lease
	toLent    [wire.MaxDepth]chan *Lease
	starts    atomic.Int64
	circular  atomic.Bool // requests have come back to this queue

	mu          sync.Mutex // guards each lease's loan too
	waiting     int        // jobs
	stopDigging context.CancelFunc
}

func newNesting() *nesting {
	n := &nesting{toWorkers: make(chan *Lease)}
	for depth := range n.toLent {
		n.toLent[depth] = make(chan *Lease)
	}
	return n
}

// loan is the worker of a job that waits for replies.
type loan struct {
	waits    int
	resumed  chan struct{} // closed when waits falls to zero
	returned chan struct{} // not nil while the worker is lent
}

// offer waits until a worker takes a request that came from a handler.
func (s *session) offer(l *Lease) {
	if s.Rate != nil && !l.job.Urgent() && pause.For(s.intake, s.Rate.Reserve().Delay()) != nil {
		return
	}
	cases := []reflect.SelectCase{{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(s.intake.Done())}}
	for _, workers := range append([]chan *Lease{s.nesting.toWorkers}, s.nesting.toLent[:l.depth]...) {
		cases = append(cases, reflect.SelectCase{Dir: reflect.SelectSend, Chan: reflect.ValueOf(workers), Send: reflect.ValueOf(l)})
	}
	reflect.Select(cases)
}

// run runs the job, and keeps its worker until any loan of that is over.
func (l *Lease) run() {
	if !l.start() {
		return
	}
	n := l.session.nesting
	n.starts.Add(1)
	l.job.Run()
	if returned := l.lastLoan.Load(); returned != nil {
		<-*returned
	}
}

// Depth counts the handlers that wait for the message's reply.
func (l *Lease) Depth() int { return l.depth }

// AwaitReply lends the job's worker until resume is called. ownQueue says that
// the request goes to the queue that the job came from.
func (l *Lease) AwaitReply(ownQueue bool) (resume func()) {
	r, n := l.session.runner, l.session.nesting
	if ownQueue {
		n.circular.Store(true)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	l.loan.waits++
	if l.loan.waits > 1 {
		return l.resume
	}
	l.loan.resumed = make(chan struct{})
	if l.loan.returned == nil && l.depth < wire.MaxDepth {
		l.loan.returned = make(chan struct{})
		l.lastLoan.Store(new(l.loan.returned))
		go l.lend()
	}
	n.waiting++
	if n.waiting == 1 {
		var digging context.Context
		digging, n.stopDigging = context.WithCancel(r.work)
		go r.dig(digging)
	}
	return l.resume
}

func (l *Lease) resume() {
	n := l.session.nesting
	n.mu.Lock()
	defer n.mu.Unlock()
	l.loan.waits--
	if l.loan.waits > 0 {
		return
	}
	close(l.loan.resumed)
	n.waiting--
	if n.waiting == 0 {
		n.stopDigging()
	}
}

// lend runs deeper requests for as long as the job waits.
func (l *Lease) lend() {
	n := l.session.nesting
	for resumed := l.renewLoan(); resumed != nil; resumed = l.renewLoan() {
		select {
		case deeper := <-n.toLent[l.depth]:
			n.circular.Store(true)
			var running sync.WaitGroup // a job may end its goroutine
			running.Go(deeper.run)
			running.Wait()
		case <-resumed:
		}
	}
}

// renewLoan returns nil, and ends the loan, unless the job is waiting.
func (l *Lease) renewLoan() (resumed <-chan struct{}) {
	n := l.session.nesting
	n.mu.Lock()
	defer n.mu.Unlock()
	if l.loan.waits > 0 && l.ctx.Err() == nil {
		return l.loan.resumed
	}
	close(l.loan.returned)
	l.loan.returned = nil
	return nil
}

// dig runs while any job waits for a reply.
func (r *runner) dig(ctx context.Context) {
	n := r.nesting
	starts, moved := n.starts.Load(), time.Now()
	for wait := firstLook; ; wait = min(2*wait, slowestLook) {
		if n.starts.Load() != starts {
			starts = n.starts.Load()
			moved = time.Now()
			wait = firstLook
		}
		still, circular := time.Since(moved), n.circular.Load()
		if circular || still >= widenAfter {
			full := r.widen(n.waitingJobs())
			overdue := still >= postponeAfter || circular && still >= postponeSoon
			if full && overdue && r.postponeSome() {
				wait = firstLook
			}
		}
		if pause.For(ctx, wait) != nil {
			break
		}
	}
	if !n.circular.Load() { // or the next request would have to dig again
		r.narrow()
	}
}

func (n *nesting) waitingJobs() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.waiting
}

// widen opens the windows to MaxPrefetch, with room for the waiting jobs on top.
// It reports whether one is full all the same.
func (r *runner) widen(waiting int) (full bool) {
	r.eachSession(func(s *session) {
		s.setWidth(max(s.window.wide, r.MaxPrefetch+waiting))
		full = full || s.messagesInHand() > r.MaxPrefetch
	})
	return full
}

func (r *runner) narrow() { r.eachSession(func(s *session) { s.setWidth(0) }) }

// setWidth is for a caller who holds s.mu.
func (s *session) setWidth(wide int) {
	if s.window.wide != wide {
		s.window.wide = wide
		signal(s.resized)
		signal(s.changed)
		signal(s.packing.roomMade)
	}
}

// postponeSome makes room in the window, and reports whether it could. A message
// of an ordered endpoint would lose its place, so it stays.
func (r *runner) postponeSome() (postponed bool) {
	if r.Ordered {
		return false
	}
	for range max(r.MaxPrefetch/2, 1) {
		l := takeFirst(r.fresh, r.urgent, r.nesting.toWorkers)
		if l == nil {
			break
		}
		if l.start() {
			l.job.Postpone(postponeBy)
			postponed = true
		}
	}
	return postponed
}

// takeFirst returns nil if no queue has a lease now.
func takeFirst(queues ...chan *Lease) *Lease {
	for _, queue := range queues {
		select {
		case l := <-queue:
			return l
		default:
		}
	}
	return nil
}
