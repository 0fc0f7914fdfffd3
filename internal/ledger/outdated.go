package ledger

import (
	"context"
	"iter"
	"time"

	"github.com/claimbus/claimbus/blobstore"
)

const (
	// KeepRecords is how long actions, the history, notes of new queues and a
	// holder's last sign of life stay.
	KeepRecords = 90 * 24 * time.Hour
	// keepSigns is how long a holder's other signs stay.
	keepSigns = 24 * time.Hour
)

// Outdated lists the records that only inform, and whose time is up. Actions name
// messages, so they go after maxAge if that is set and shorter.
func (l *Ledger) Outdated(ctx context.Context, now time.Time, maxAge time.Duration) iter.Seq2[Listed[struct{}], error] {
	cutoff := now.Add(-KeepRecords)
	actionCutoff := cutoff
	if maxAge > 0 && maxAge < KeepRecords {
		actionCutoff = now.Add(-maxAge)
	}
	return func(yield func(Listed[struct{}], error) bool) {
		more := true
		found := func(entry blobstore.Entry) {
			more = more && yield(Listed[struct{}]{Entry: entry}, nil)
		}
		for _, step := range []func() error{
			func() error { return l.actionsBefore(ctx, actionCutoff, found) },
			func() error { return l.historyBefore(ctx, cutoff, found) },
			func() error { return l.notesBefore(ctx, cutoff, found) },
			func() error { return l.outdatedSigns(ctx, now, found) },
		} {
			if err := step(); err != nil && more {
				yield(Listed[struct{}]{}, err)
				return
			}
		}
	}
}

func (l *Ledger) actionsBefore(ctx context.Context, cutoff time.Time, found func(blobstore.Entry)) error {
	days, err := l.days(ctx, actionRoot)
	for _, day := range days {
		if day.Parsed.After(cutoff) {
			break
		}
		for action, err := range parsed(l.store.List(ctx, day.Key), parseActionKey) {
			if err != nil {
				return err
			}
			if action.Parsed.time.Before(cutoff) {
				found(action.Entry)
			}
		}
	}
	return err
}

func (l *Ledger) historyBefore(ctx context.Context, cutoff time.Time, found func(blobstore.Entry)) error {
	days, err := l.days(ctx, historyRoot)
	for _, day := range days {
		if day.Parsed.AddDate(0, 0, 1).Before(cutoff) && !day.IsDir {
			found(day.Entry)
		}
	}
	return err
}

func (l *Ledger) notesBefore(ctx context.Context, cutoff time.Time, found func(blobstore.Entry)) error {
	for note, err := range l.Created(ctx) {
		if err != nil {
			return err
		}
		if modifiedBefore(note.Entry, cutoff) {
			found(note.Entry)
		}
	}
	return nil
}

func (l *Ledger) outdatedSigns(ctx context.Context, now time.Time, found func(blobstore.Entry)) error {
	last := map[Holder]blobstore.Entry{}
	for sign, err := range l.Signs(ctx) {
		if err != nil {
			return err
		}
		earlier := sign.Entry
		if known := last[sign.Parsed]; sign.Modified.After(known.Modified) {
			last[sign.Parsed] = sign.Entry
			earlier = known
		}
		if modifiedBefore(earlier, now.Add(-keepSigns)) {
			found(earlier)
		}
	}
	for _, sign := range last {
		if modifiedBefore(sign, now.Add(-KeepRecords)) {
			found(sign)
		}
	}
	return nil
}

// modifiedBefore is false for a time that the store did not give.
func modifiedBefore(entry blobstore.Entry, t time.Time) bool {
	return !entry.Modified.IsZero() && entry.Modified.Before(t)
}
