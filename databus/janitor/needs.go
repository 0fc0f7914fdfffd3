package janitor

import (
	"context"
	"slices"

	"github.com/google/uuid"

	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
	"github.com/claimbus/claimbus/internal/ledger"
)

// A driver must fail a listing that its server has cut short, but not every
// server says so. One with fewer entries than this is under any server's limit.
const longListing = 100

// needs is who needs the blobs of a folder.
type needs struct {
	all        []Holder // they need every blob
	pins       map[uuid.UUID]ledger.Pin
	newestHold layout.Hour
}

// expiredFolder is past its retention.
type expiredFolder struct {
	databus.Folder
	newestHold layout.Hour // at the first look
}

// marksOf reads a destination's marks. Some stores delete an object in order to
// replace it, so it looks twice for marks, and takes a first look at the holds in between.
func (s *sweep) marksOf(ctx context.Context, to databus.Destination, folders []expiredFolder) ([]ledger.Mark, error) {
	listed, err := s.ledger.ListMarks(ctx, to)
	if err != nil {
		return nil, err
	}
	for i := range folders {
		folders[i].newestHold, _, err = s.holdsOf(ctx, folders[i].Folder)
		if err != nil {
			return nil, err
		}
	}
	marks, err := s.ledger.Marks(ctx, to, listed...)
	if err != nil {
		return nil, err
	}
	var counting []ledger.Mark
	for _, mark := range marks {
		if !mark.ReplacedIn(marks) {
			counting = append(counting, mark)
		} else if !s.DryRun {
			s.fail(ctx, s.ledger.ForgetMark(ctx, to, mark.Holder))
		}
	}
	return counting, nil
}

func (s *sweep) holdsOf(ctx context.Context, folder databus.Folder) (newest layout.Hour, count int, err error) {
	for hold, err := range s.ledger.Holds(ctx, folder) {
		if err != nil {
			return 0, 0, err
		}
		newest = max(newest, hold.Parsed)
		count++
	}
	return newest, count, nil
}

func (s *sweep) needsOf(ctx context.Context, folder expiredFolder, marks []ledger.Mark) (n needs, err error) {
	var letters, holds int
	n.pins, letters, err = s.ledger.Pins(ctx, folder.Folder, s.Now.Add(-s.Grace))
	if err != nil {
		return n, err
	}
	n.newestHold, holds, err = s.holdsOf(ctx, folder.Folder)
	if err != nil {
		return n, err
	}
	n.newestHold = max(n.newestHold, folder.newestHold)

	lapses := max(folder.Hour, n.newestHold).End().Add(s.Grace)
	if lapses.After(s.Now) || holds >= longListing {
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
	if holds >= longListing { // only the newest counts, and the next sweep gets a short listing
		if err := s.deleteHolds(ctx, folder.Folder, n.newestHold-1); err != nil {
			return n, err
		}
	}
	if letters >= longListing && len(n.all) == 0 {
		err = s.pinUnlessWhole(ctx, folder.Folder, letters, n.pins)
	}
	return n, err
}

// pinUnlessWhole pins all of a folder's blobs, unless there are more of them
// than letters were listed. That shows that the store's limit, if any, is higher.
func (s *sweep) pinUnlessWhole(ctx context.Context, folder databus.Folder, letters int, pins map[uuid.UUID]ledger.Pin) error {
	var messages []uuid.UUID
	for blob, err := range s.blobsOf(ctx, folder) {
		if err != nil {
			return err
		}
		messages = append(messages, blob.Parsed)
		if len(messages) > letters {
			return nil
		}
	}
	for _, message := range slices.DeleteFunc(messages, func(m uuid.UUID) bool { return pins[m] != ledger.Pin{} }) {
		pins[message] = ledger.Pin{Dead: true}
	}
	return nil
}
