package janitor

import (
	"context"

	"github.com/claimbus/claimbus/internal/ledger"
)

type listedLetter = ledger.Listed[ledger.LetterKey]

// letterOverAge covers a letter's own copy of the message, and a letter whose
// blobs MaxAge has taken.
func (s *sweep) letterOverAge(letter listedLetter) bool {
	folder := letter.Parsed.Folder
	return s.overAge(letter.Modified) || !folder.IsZero() && s.overAge(folder.Hour.End())
}

func (s *sweep) deadLetters(ctx context.Context) error {
	r := &s.report
	return deleteIf(ctx, s.newBin(&r.Deleted.DeadLetters), s.ledger.DeadLetters(ctx), func(letter listedLetter) bool {
		if s.letterOverAge(letter) {
			return true
		}
		r.DeadLetters.add(Amount{1, letter.Size})
		if r.OldestDeadLetter.IsZero() || letter.Modified.Before(r.OldestDeadLetter) {
			r.OldestDeadLetter = letter.Modified.UTC()
		}
		return false
	})
}

func (s *sweep) archive(ctx context.Context) error {
	r := &s.report
	return deleteIf(ctx, s.newBin(&r.Deleted.ArchivedLetters), s.ledger.ArchivedLetters(ctx), func(letter listedLetter) bool {
		if s.older(letter.Parsed.ArchivedUntil.End(), s.Grace) || s.letterOverAge(letter) {
			return true
		}
		r.ArchivedLetters.add(Amount{1, letter.Size})
		return false
	})
}

func (s *sweep) counters(ctx context.Context) error {
	return deleteIf(ctx, s.newBin(&s.report.Deleted.Counters), s.ledger.Counters(ctx), func(counter ledger.Listed[ledger.Identity]) bool {
		return s.older(counter.Modified, max(CounterIdle, s.Grace)) || s.overAge(counter.Modified)
	})
}

func (s *sweep) records(ctx context.Context) error {
	return deleteIf(ctx, s.newBin(&s.report.Deleted.Records), s.ledger.Outdated(ctx, s.Now, s.MaxAge), func(ledger.Listed[struct{}]) bool { return true })
}

func (s *sweep) uploads(ctx context.Context) (err error) {
	s.report.Deleted.Uploads, err = s.store.AbortUploads(ctx, s.Now.Add(-max(UploadIdle, s.Grace)), s.DryRun)
	return err
}
