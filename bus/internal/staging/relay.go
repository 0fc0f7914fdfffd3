package staging

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

const (
	maxDestinations = 64 // served at once
	firstPause      = 100 * time.Millisecond
	longestPause    = 5 * time.Second
	marksEvery      = 5 * time.Minute
	marksTimeout    = 2 * time.Minute
	// stopGrace is how long a relay that is stopping waits for each of the broker
	// and the database, so as not to send again what it has already sent.
	stopGrace = 2 * time.Second
)

// destination is what a relay remembers of one queue of the table. It belongs
// to its turn while it has one.
type destination struct {
	queue   string
	trouble error // why its last turn ended, if it could not send
	pauses  *backoff.ExponentialBackOff
	next    time.Time // the earliest for another turn
}

// relay gives a turn to each destination that has ready rows.
type relay struct {
	*Table
	resting map[string]*destination
	serving map[string]bool
	ended   chan *destination
	blind   bool // whether the last look at the table failed
}

// Relay forwards rows until ctx ends, and then returns nil. It waits out
// outages, and ends early only if the bus is closed or the schema is newer.
func (t *Table) Relay(ctx context.Context) error {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	background.Go(func() { t.keepMarks(ctx) })

	r := relay{Table: t, resting: map[string]*destination{}, serving: map[string]bool{}, ended: make(chan *destination, maxDestinations)}
	for {
		began := time.Now()
		for _, d := range r.choose(r.due(ctx)) {
			background.Go(func() {
				t.serve(ctx, d)
				r.ended <- d
			})
		}
		// Looking is slow while PostgreSQL has yet to vacuum a drained backlog.
		wait := max(t.config.Poll, min(10*time.Since(began), longestPause))
		if pause.For(ctx, wait) != nil {
			return nil
		}
		for len(r.ended) > 0 {
			d := <-r.ended
			if errors.Is(d.trouble, bus.ErrClosed) || errors.Is(d.trouble, transport.ErrNewerFormat) {
				return d.trouble
			}
			delete(r.serving, d.queue)
			r.resting[d.queue] = d
		}
	}
}

// due lists the queues that have a ready row.
func (r *relay) due(ctx context.Context) []string {
	limited, cancel := context.WithTimeout(ctx, r.config.Lease)
	defer cancel()
	queues, err := r.rows.Waiting(limited)
	if err != nil && !r.blind && ctx.Err() == nil {
		r.bus.Logger().Warn("claimbus: the relay cannot read its outbox", "error", err)
	}
	r.blind = err != nil
	return queues
}

// choose fills the free turns with the destinations that have waited longest.
func (r *relay) choose(due []string) (chosen []*destination) {
	now := time.Now()
	maps.DeleteFunc(r.resting, func(_ string, d *destination) bool { return now.Sub(d.next) > time.Hour })
	for _, queue := range due {
		d := r.resting[queue]
		if d == nil {
			d = &destination{queue: queue, pauses: pause.Backoff(firstPause, longestPause)}
		}
		if !r.serving[queue] && !d.next.After(now) {
			chosen = append(chosen, d)
		}
	}
	slices.SortFunc(chosen, func(a, b *destination) int { return a.next.Compare(b.next) })
	chosen = chosen[:min(len(chosen), maxDestinations-len(r.serving))]
	for _, d := range chosen {
		delete(r.resting, d.queue)
		r.serving[d.queue] = true
	}
	return chosen
}

// serve runs one turn, and sets the time of the next.
func (t *Table) serve(ctx context.Context, d *destination) {
	if t.blocked(ctx, d.queue) {
		d.next = time.Now()
		return
	}
	before := d.trouble
	d.trouble = t.drain(ctx, d.queue, before != nil)
	d.next = time.Now()
	switch {
	case ctx.Err() != nil:
	case d.trouble != nil:
		d.next = d.next.Add(d.pauses.NextBackOff())
		if !errors.Is(d.trouble, bus.ErrPaused) && (before == nil || errors.Is(before, bus.ErrPaused)) {
			t.bus.Logger().Warn("claimbus: messages are waiting in the outbox", "destination", d.queue, "error", d.trouble)
		}
	case before != nil:
		d.pauses.Reset()
		t.bus.Logger().Info("claimbus: messages are leaving the outbox again", "destination", d.queue)
	}
}

func (t *Table) keepMarks(ctx context.Context) {
	for {
		limited, cancel := context.WithTimeout(ctx, marksTimeout)
		err := t.MoveMarks(limited)
		cancel()
		if err != nil && ctx.Err() == nil {
			t.bus.Logger().Warn("claimbus: cannot record that the outbox has caught up, so its blobs stay longer", "error", err)
		}
		if pause.For(ctx, marksEvery) != nil {
			return
		}
	}
}

// outlast returns a context that ends stopGrace after ctx does.
func outlast(ctx context.Context) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = pause.For(later, stopGrace)
		cancel()
	})
	return later, func() {
		stop()
		cancel()
	}
}
