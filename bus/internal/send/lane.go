package send

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

const (
	maxBatchBytes = 4 << 20
	tryTimeout    = time.Minute
	firstPause    = 20 * time.Millisecond
	longestPause  = 2 * time.Second
	maxDeclares   = 3
)

// lane sends whatever is waiting as one batch, with no linger timer. Its
// workers run only while there is work.
type lane struct {
	route   *Route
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

func (l *lane) work() {
	var w worker
	for {
		// Senders that the last batch woke are runnable now. Letting them run
		// first fills this batch, and costs nothing when there are none.
		runtime.Gosched()
		if w.batch = l.take(w.batch[:0]); len(w.batch) == 0 {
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
	if l.waiting = l.waiting[n:]; n == 0 {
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
		if s.setTrouble(obstacle); obstacle != nil {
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

	declare := sync.OnceValue(func() error { return s.Transport.Declare(ctx, r.Address.Name, nil) })
	again := w.batch[:0]
	for i, t := range w.batch {
		err := w.errs[i]
		if errors.Is(err, transport.ErrNoSubscriber) {
			r.noteUnheard()
			err = nil
		}
		if err == nil {
			t.finish(nil)
			continue
		}
		t.failed(err)
		if err = t.remedy(err, declare); err != nil && !transient(err) {
			t.finish(err)
			continue
		}
		if again = append(again, t); err != nil {
			obstacle = err
		}
	}
	w.batch = again
	return obstacle
}

func transient(err error) bool {
	return errors.Is(err, transport.ErrUnavailable) || errors.Is(err, transport.ErrOutcomeUnknown) ||
		errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
}

// remedy removes the cause of a refusal where it can, and then returns nil.
func (t *Ticket) remedy(refusal error, declare func() error) error {
	r := t.route
	if tooLarge, ok := errors.AsType[*transport.TooLargeError](refusal); ok && !r.Foreign {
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
	if errors.Is(refusal, transport.ErrNoRoute) && !r.Address.Topic && transport.MayDeclare(r.sender.life) && t.declared < maxDeclares {
		err := declare()
		if err == nil {
			t.declared++
		}
		return err
	}
	// The receiver can wait for a new message; a retry must not come straight back.
	if errors.Is(refusal, errors.ErrUnsupported) && t.Class == Ordinary && !t.Due.IsZero() && !t.Undelayed {
		t.Undelayed = true
		return nil
	}
	return refusal
}

// noteUnheard counts an event that reached no queue, and warns of the first.
func (r *Route) noteUnheard() {
	r.sender.unheard.Add(1)
	if !r.warnedUnheard.Swap(true) {
		r.sender.Logger.Warn("claimbus: an event reached no subscriber; check the topic's name, and declare its endpoints first", "topic", r.Name)
	}
}

// learn lowers the route's limit.
func (r *Route) learn(limit int) {
	for {
		assumed := r.limit.Load()
		if int64(limit) >= assumed || limit <= 0 {
			return
		}
		if r.limit.CompareAndSwap(assumed, int64(limit)) {
			r.sender.Logger.Info("claimbus: the broker's size limit is lower than assumed", "to", r.Address.String(), "limit", limit)
			return
		}
	}
}
