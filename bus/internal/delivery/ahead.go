package delivery

import (
	"container/list"
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus/internal/budget"
	"github.com/claimbus/claimbus/databus"
)

// aheadShare is the part of the memory budget that one endpoint may fetch ahead.
const aheadShare = 4

// ahead fetches the moved values of messages that wait for a worker, in the order
// of their arrival, so that handlers do not wait for a distant store.
//
// It only ever saves a worker time. The worker still takes every step, and fetches
// for itself whatever is not ready. Memory is a loan, for which nobody waits.
//
// The crash guard is left as it is. Only a first delivery is fetched ahead, so a
// message that kills the process here comes back to be fetched under the guard. And
// no fetch runs while a crash is counted against another message.
type ahead struct {
	memory *budget.Spare

	mu      sync.Mutex // guards the fetches too
	waiting list.List  // of *earlyFetch, for memory
	running map[*earlyFetch]struct{}
	stops   int // messages that have a crash counted
}

// earlyFetch is the fetch of one message, ahead of its worker.
type earlyFetch struct {
	delivery *delivery
	place    *list.Element // while it waits
	memory   budget.Loan
	cancel   context.CancelFunc
	done     chan struct{} // nil until it starts

	// These are set once done is closed.
	message *databus.Message
	err     error
	// reserve is the worker's own, for decoding.
	reserve databus.Reserve
}

var errCalledOff = errors.New("the message is to be fetched in its turn")

func newAhead(memory *budget.Budget) *ahead {
	return &ahead{memory: memory.Spare(aheadShare), running: map[*earlyFetch]struct{}{}}
}

// worthFetchingAhead reports whether a message has values in the store, and will
// very likely go straight to its handler.
func (d *delivery) worthFetchingAhead() bool {
	folder, now := d.summary.Folder, time.Now()
	switch {
	case folder.IsZero() || d.summary.Size <= int64(len(d.envelope.Body)) || d.body.file != nil:
		return false
	case d.fetchSize() > d.ahead.memory.Most():
		return false
	case d.lease.Redelivered || d.Urgent() || d.lease.Malformed != nil || d.mayBeForeign():
		return false
	case d.state.Due.After(now) || !d.state.Expires.IsZero() && now.After(d.state.Expires):
		return false
	}
	return d.Handlers.Reads(folder.Destination) && d.unwantedEvent() == nil && d.Handlers.Find(d.state.Topic, d.envelope.Type) == nil
}

// fetchSize is the least memory that a fetch takes.
func (d *delivery) fetchSize() int64 { return d.summary.Size + int64(len(d.envelope.Body)) }

// add is for a delivery that no worker has seen yet.
func (a *ahead) add(d *delivery) {
	d.early = &earlyFetch{delivery: d, memory: a.memory.Loan()}
	a.mu.Lock()
	defer a.mu.Unlock()
	d.early.place = a.waiting.PushBack(d.early)
	a.startMore()
}

// startMore is for a caller who holds a.mu.
func (a *ahead) startMore() {
	for a.stops == 0 && a.waiting.Len() > 0 {
		f := a.waiting.Front().Value.(*earlyFetch)
		d := f.delivery
		failing := d.breaker.Open() || d.wrongStore() != nil
		if failing || d.lease.Intake().Err() != nil || !f.memory.TryGrow(d.fetchSize()) {
			return
		}
		a.leaveLine(f)
		ctx, cancel := context.WithCancel(d.lease.Context())
		f.cancel = cancel
		f.done = make(chan struct{})
		a.running[f] = struct{}{}
		envelope := d.envelope
		envelope.Headers = maps.Clone(envelope.Headers) // a worker may change them meanwhile
		go a.fetch(ctx, f, &envelope)
	}
}

func (a *ahead) leaveLine(f *earlyFetch) {
	if f.place != nil {
		a.waiting.Remove(f.place)
		f.place = nil
	}
}

func (a *ahead) fetch(ctx context.Context, f *earlyFetch, e *databus.Envelope) {
	var message *databus.Message
	err := errCalledOff
	defer func() {
		_ = recover() // the worker meets the same panic, and reports it
		a.mu.Lock()
		defer a.mu.Unlock()
		delete(a.running, f)
		if ctx.Err() != nil {
			err = errCalledOff
		}
		if err == nil {
			f.message = message
		} else {
			f.memory.Release()
		}
		f.err = err
		close(f.done)
		a.startMore()
	}()
	message, err = f.delivery.DataBus.FetchWithin(ctx, e, func(ctx context.Context, total int64) error {
		if f.reserve != nil {
			return f.reserve(ctx, total)
		}
		if !f.memory.TryGrow(total) {
			return errCalledOff
		}
		return nil
	})
}

// claim is called as a worker takes the delivery, so that no fetch starts later.
func (a *ahead) claim(f *earlyFetch) {
	if f == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.leaveLine(f)
	if f.err != nil { // that was a while ago, so the worker tries afresh
		f.err = errCalledOff
	}
}

// take returns what was fetched ahead, with its memory moved to reserve. It fails
// with errCalledOff if the worker must fetch the message itself.
func (a *ahead) take(ctx context.Context, f *earlyFetch, reserve databus.Reserve) (*databus.Message, error) {
	if f == nil || f.done == nil {
		return nil, errCalledOff
	}
	defer a.drop(f)
	select {
	case <-f.done:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	a.mu.Lock()
	message, size, err := f.message, f.memory.Bytes(), f.err
	a.mu.Unlock()
	if err != nil {
		return nil, err
	}
	f.reserve = reserve
	if err := reserve(ctx, size); err != nil {
		return nil, err
	}
	return message, nil
}

// drop gives up whatever is still kept for a delivery. It may be called again.
func (a *ahead) drop(f *earlyFetch) {
	if f == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.leaveLine(f)
	if _, running := a.running[f]; running {
		f.cancel() // it releases its memory as it ends
		return
	}
	f.message = nil
	f.err = errCalledOff
	f.memory.Release()
	a.startMore()
}

// stop calls off the running fetches, and waits for them. None starts until resume
// is called, which must be done also after an error.
func (a *ahead) stop(ctx context.Context) error {
	a.mu.Lock()
	a.stops++
	running := maps.Clone(a.running)
	for f := range running {
		f.cancel()
	}
	a.mu.Unlock()
	for f := range running {
		select {
		case <-f.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (a *ahead) resume() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stops--
	a.startMore()
}
