package janitor

import (
	"cmp"
	"context"
	"fmt"
	"iter"

	"github.com/google/uuid"

	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
	"github.com/claimbus/claimbus/internal/ledger"
)

func (s *sweep) destinations(ctx context.Context) error {
	destinations, err := s.ledger.Destinations(ctx)
	for _, to := range destinations {
		if ctx.Err() != nil {
			break
		}
		before := Share{Deleted: s.report.Deleted.Blobs, Held: s.report.Held}
		if err := s.destination(ctx, to); err != nil {
			s.fail(ctx, fmt.Errorf("%s: %w", to, err))
		}
		s.report.share(to, before)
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
	var expired []expiredFolder
	var refused error // one blob that cannot be deleted must not keep all later ones
	for _, folder := range folders {
		if s.overAge(folder.Hour.End()) {
			refused = cmp.Or(refused, s.purge(ctx, folder))
		} else if s.older(folder.Expires(), s.Grace) {
			expired = append(expired, expiredFolder{Folder: folder})
		}
	}
	if len(expired) == 0 {
		return refused
	}
	marks, err := s.marksOf(ctx, to, expired)
	if err != nil {
		return err
	}
	for _, folder := range expired {
		needs, err := s.needsOf(ctx, folder, marks)
		if err != nil {
			return err
		}
		refused = cmp.Or(refused, s.clear(ctx, folder.Folder, needs))
	}
	return refused
}

// purge deletes a folder whoever needs it.
func (s *sweep) purge(ctx context.Context, folder databus.Folder) error {
	return s.clear(ctx, folder, needs{newestHold: layout.HourOf(s.Now.Add(databus.MaxRetention))})
}

// clear deletes the blobs that nobody needs, and after the last, the holds.
func (s *sweep) clear(ctx context.Context, folder databus.Folder, n needs) error {
	var held, dead, archived Amount
	err := deleteIf(ctx, s.newBin(&s.report.Deleted.Blobs), s.blobsOf(ctx, folder), func(blob ledger.Listed[uuid.UUID]) bool {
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
		s.report.addHolder(holder)
	}
	s.report.addHolder(Holder{Destination: folder.Destination, Reason: ByDeadLetter, Held: dead})
	s.report.addHolder(Holder{Destination: folder.Destination, Reason: ByArchive, Held: archived})

	if err != nil || held.Count > 0 || len(n.all) > 0 || n.newestHold == 0 {
		return err
	}
	return s.deleteHolds(ctx, folder, n.newestHold) // a later one has not been judged
}

func (s *sweep) blobsOf(ctx context.Context, folder databus.Folder) iter.Seq2[ledger.Listed[uuid.UUID], error] {
	return func(yield func(ledger.Listed[uuid.UUID], error) bool) {
		for entry, err := range s.store.List(ctx, folder.Dir()) {
			_, message, ours := layout.ParseBlobKey(entry.Key)
			if to, isNote := layout.ParseForwardKey(entry.Key); isNote {
				message = to // the note stays for as long as the copy that it leads to
			}
			if (err != nil || ours && !entry.IsDir) && !yield(ledger.Listed[uuid.UUID]{Entry: entry, Parsed: message}, err) {
				return
			}
		}
	}
}

func (s *sweep) deleteHolds(ctx context.Context, folder databus.Folder, upTo layout.Hour) error {
	return deleteIf(ctx, s.newBin(&s.report.Deleted.Holds), s.ledger.Holds(ctx, folder), func(hold ledger.Listed[layout.Hour]) bool {
		return hold.Parsed <= upTo
	})
}
