package send

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus/internal/budget"
	"github.com/claimbus/claimbus/bus/internal/outage"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

const (
	maxBatchBytes = 4 << 20
	tryTimeout    = time.Minute
	firstPause    = 20 * time.Millisecond
	longestPause  = 2 * time.Second
	maxDeclares   = 4
	// declarePause comes before a queue is declared again. A new one may take
	// a second to accept messages.
	declarePause = time.Second
)

// lane sends whatever is waiting as one batch, with no linger timer. Its
// workers run only while there is work.
type lane struct {
	route   *Route
	memory  *budget.Account
	mu      sync.Mutex
	waiting []*Ticket
	workers int
}

func (l *lane) push(t *Ticket) {
	s := l.route.sender
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiting = append(l.waiting, t)
	if l.workers < max(s.caps.Concurrency, 1) {
		l.workers++
		s.workers.Go(l.work)
	}
}

func (l *lane) busy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.workers > 0
}

func (l *lane) work() {
	var w worker
	for {
		// Senders that the last batch woke are runnable now. Letting them run
		// first fills this batch, and costs nothing when there are none.
		runtime.Gosched()
		w.batch = l.take(w.batch[:0])
		if len(w.batch) == 0 {
			return
		}
		w.deliver(l.route)
	}
}

// take moves a batch out of the lane, or retires the worker if there is none.
func (l *lane) take(batch []*Ticket) []*Ticket {
	l.mu.Lock()
	defer l.mu.Unlock()
	n, bytes := 0, 0
	for n < min(len(l.waiting), max(l.route.sender.caps.MaxBatch, 1)) && bytes < maxBatchBytes {
		bytes += len(l.waiting[n].Envelope.Body)
		n++
	}
	batch = append(batch, l.waiting[:n]...)
	clear(l.waiting[:n])
	l.waiting = l.waiting[n:]
	if n == 0 {
		l.workers--
	}
	return batch
}

// worker holds one batch, and scratch space that the next reuses.
type worker struct {
	batch []*Ticket
	msgs  []transport.Outgoing
	errs  []error
}

// deliver tries the batch until each message is accepted, refused or unwanted.
func (w *worker) deliver(r *Route) {
	s := r.sender
	pauses := pause.Backoff(firstPause, longestPause)
	for {
		w.msgs = w.msgs[:0]
		w.batch = slices.DeleteFunc(w.batch, func(t *Ticket) bool {
			if !t.begin() {
				t.finish(t.givenUp())
				return true
			}
			w.msgs = append(w.msgs, t.outgoing())
			return false
		})
		if len(w.batch) == 0 {
			return
		}
		obstacle := w.try(r)
		r.setTrouble(obstacle)
		if obstacle != nil {
			_ = pause.For(s.life, pauses.NextBackOff())
		}
	}
}

// try sends the batch once, and keeps in it what is to be sent again. It
// returns a reason to pause first, if there is one.
func (w *worker) try(r *Route) (obstacle error) {
	s := r.sender
	ctx, cancel := context.WithTimeout(s.life, tryTimeout)
	defer cancel()
	w.errs = append(w.errs[:0], make([]error, len(w.msgs))...)
	s.Transport.Send(ctx, r.Address, w.msgs, w.errs)
	clear(w.msgs)

	declaredBefore := w.batch[0].declared > 0
	declare := sync.OnceValue(func() error {
		if declaredBefore {
			_ = pause.For(ctx, declarePause) // Declare reports an ended context
		}
		return r.declare(ctx)
	})
	again := w.batch[:0]
	for i, t := range w.batch {
		err := w.errs[i]
		if errors.Is(err, transport.ErrNoSubscriber) {
			r.noteUnheard()
			t.finish(nil)
			continue
		}
		if errors.Is(err, transport.ErrNoRoute) && t.isReply() { // its caller has gone
			t.finish(nil)
			continue
		}
		if err == nil {
			t.accepted()
			continue
		}
		t.failed(err)
		if err = t.remedy(err, declare); err != nil && !outage.Transient(err) {
			t.finish(err)
			continue
		}
		again = append(again, t)
		if err != nil {
			obstacle = err
		}
	}
	w.batch = again
	return obstacle
}

// remedy removes the cause of a refusal where it can, and then returns nil.
func (t *Ticket) remedy(refusal error, declare func() error) error {
	r := t.route
	if tooLarge, ok := errors.AsType[*transport.TooLargeError](refusal); ok && !t.staysPlain() {
		before := r.size(&t.Envelope)
		r.learn(min(tooLarge.Limit, before-1))
		if err := t.prepare(); err != nil {
			return err
		}
		if r.size(&t.Envelope) >= before {
			return fmt.Errorf("its headers must be smaller: %w", refusal)
		}
		return nil
	}
	if errors.Is(refusal, transport.ErrNoRoute) && !r.Address.Topic && !r.sender.NoDeclare && t.declared < maxDeclares {
		err := declare()
		if err == nil {
			t.declared++
		}
		return err
	}
	// The receiver can wait for a new message; a retry must not come straight back.
	if errors.Is(refusal, errors.ErrUnsupported) && t.Class == Ordinary && !t.Due.IsZero() && !t.Undelayed && !r.ReadByOthers {
		t.Undelayed = true
		return nil
	}
	return refusal
}
