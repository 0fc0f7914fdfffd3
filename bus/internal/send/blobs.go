package send

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus/internal/marks"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

// Place is the route as the marks know it.
func (r *Route) Place() marks.Place {
	return marks.Place{Address: r.Address, Destination: r.Destination}
}

// Protect makes sure that the janitor spares the folder's blobs for a message
// that is about to be enqueued.
func (r *Route) Protect(ctx context.Context, folder databus.Folder, due time.Time) error {
	s := r.sender
	if folder.Destination == r.Destination {
		if err := s.Marks.Prepare(ctx, r.Place()); err != nil {
			return err
		}
	}
	if now := time.Now(); due.Before(now) {
		due = now
	}
	return s.Ledger.Hold(ctx, folder, due)
}

// NameStore says in a message that its blobs are in this store.
func (r *Route) NameStore(ctx context.Context, e *databus.Envelope) error {
	id, err := r.sender.Ledger.Prepare(ctx)
	if id != "" {
		e.Headers[wire.StoreHeader] = id
	}
	return err
}

var longestStoreID = strings.Repeat("x", ledger.MaxStoreID)

// sizeOnceNamed leaves room for NameStore in a message that has blobs.
func (r *Route) sizeOnceNamed(e *databus.Envelope) int {
	if summary, _ := e.Summary(); !summary.Folder.IsZero() && e.Headers[wire.StoreHeader] == "" {
		e.Headers[wire.StoreHeader] = longestStoreID
		defer delete(e.Headers, wire.StoreHeader)
	}
	return r.size(e)
}

// accepted ends a ticket that the broker has taken, once its readers have marks.
// That takes calls only now and then, and they must not hold up the lane.
func (t *Ticket) accepted() {
	s, to := t.route.sender, t.route.Place()
	if t.Folder.Destination != to.Destination || t.Class == Recovery || s.Marks.Covered(to) {
		t.finish(nil)
		return
	}
	s.workers.Go(func() {
		err := s.Marks.Cover(t.ctx, to)
		if err != nil {
			err = fmt.Errorf("%w: %w", transport.ErrOutcomeUnknown, err)
		}
		t.finish(err)
	})
}
