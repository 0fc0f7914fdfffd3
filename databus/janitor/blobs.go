package janitor

import (
	"cmp"
	"context"
	"fmt"

	"github.com/google/uuid"

	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/ledger"
)

func (s *sweep) destinations(ctx context.Context) error {
	destinations, err := s.ledger.Destinations(ctx)
	for _, to := range destinations {
		if ctx.Err() != nil {
			break
		}
		if err := s.destination(ctx, to); err != nil {
			s.fail(ctx, fmt.Errorf("%s: %w", to, err))
		}
	}
	return err
}

// destination reads marks, then letters, then holds. A message passes from the
// care of one to that of the next only after the next is written, and every
// other move writes a hold, so in this order something always shows it alive.
func (s *sweep) destination(ctx context.Context, to databus.Destination) error {
	folders, err := s.ledger.Folders(ctx, to)
	if err != nil {
		return err
	}
	var expired []databus.Folder
	var refused error // one blob that cannot be deleted must not keep all later ones
	for _, folder := range folders {
		if s.overAge(folder.Hour.End()) {
			refused = cmp.Or(refused, s.purge(ctx, folder))
		} else if s.older(folder.Expires(), s.Grace) {
			expired = append(expired, folder)
		}
	}
	if len(expired) == 0 {
		return refused
	}
	marks, err := s.ledger.Marks(ctx, to)
	if err != nil {
		return err
	}
	for _, folder := range expired {
		needs, err := s.needsOf(ctx, folder, marks)
		if err != nil {
			return err
		}
		refused = cmp.Or(refused, s.clear(ctx, folder, needs))
	}
	return refused
}

// needs is who needs the blobs of a folder.
type needs struct {
	all        []Holder // they need every blob
	pins       map[uuid.UUID]ledger.Pin
	newestHold databus.Hour
}

func (s *sweep) needsOf(ctx context.Context, folder databus.Folder, marks []ledger.Mark) (n needs, err error) {
	if n.pins, err = s.ledger.Pins(ctx, folder, s.Now.Add(-s.Grace)); err != nil {
		return n, err
	}
	for hold, err := range s.ledger.Holds(ctx, folder) {
		if err != nil {
			return n, err
		}
		n.newestHold = max(n.newestHold, hold.Parsed)
	}
	lapses := max(folder.Hour, n.newestHold).End().Add(s.Grace)
	if lapses.After(s.Now) {
		n.all = []Holder{{Destination: folder.Destination, Reason: ByHold}}
		// No mark can have passed a time to come. Blame only those that would
		// hold the folder anyway.
		lapses = folder.Hour.End().Add(s.Grace)
	}
	for _, mark := range marks {
		if lapses.After(mark.CaughtUp) {
			n.all = append(n.all, Holder{Destination: folder.Destination, Reason: ByMark, Mark: mark.Holder, CaughtUp: mark.CaughtUp})
		}
	}
	return n, nil
}

// purge deletes a folder whoever needs it.
func (s *sweep) purge(ctx context.Context, folder databus.Folder) error {
	return s.clear(ctx, folder, needs{newestHold: databus.HourOf(s.Now.Add(databus.MaxRetention))})
}

// clear deletes the blobs that nobody needs, and after the last, the holds.
func (s *sweep) clear(ctx context.Context, folder databus.Folder, n needs) error {
	var held, dead, archived Amount
	blobs := func(yield func(ledger.Listed[uuid.UUID], error) bool) {
		for entry, err := range s.store.List(ctx, folder.Dir()) {
			_, message, ours := databus.ParseBlobKey(entry.Key)
			if (err != nil || ours && !entry.IsDir) && !yield(ledger.Listed[uuid.UUID]{Entry: entry, Parsed: message}, err) {
				return
			}
		}
	}
	err := deleteIf(ctx, s.newBin(&s.report.Deleted.Blobs), blobs, func(blob ledger.Listed[uuid.UUID]) bool {
		pin, pinned := n.pins[blob.Parsed]
		if !pinned && len(n.all) == 0 {
			return true
		}
		one := Amount{1, blob.Size}
		held.add(one)
		if pin.Dead {
			dead.add(one)
		}
		if pin.Archived {
			archived.add(one)
		}
		return false
	})

	s.report.Held.add(held)
	for _, holder := range n.all {
		holder.Held = held
		s.report.blame(holder)
	}
	s.report.blame(Holder{Destination: folder.Destination, Reason: ByDeadLetter, Held: dead})
	s.report.blame(Holder{Destination: folder.Destination, Reason: ByArchive, Held: archived})

	if err != nil || held.Count > 0 || len(n.all) > 0 || n.newestHold == 0 {
		return err
	}
	return deleteIf(ctx, s.newBin(&s.report.Deleted.Holds), s.ledger.Holds(ctx, folder), func(hold ledger.Listed[databus.Hour]) bool {
		return hold.Parsed <= n.newestHold // a later one has not been judged
	})
}
