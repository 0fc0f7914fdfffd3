package ops

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/ledger"
	"github.com/claimbus/claimbus/internal/phrase"
)

var pastTense = map[ledger.ActionKind]string{
	ledger.Replayed: "replayed", ledger.Edited: "corrected and replayed", ledger.Archived: "archived",
	ledger.Discarded: "discarded", ledger.Erased: "erased",
}

func (f *Found) say(format string, args ...any) {
	if sentence := fmt.Sprintf(format, args...); !slices.Contains(f.Whereabouts, sentence) {
		f.Whereabouts = append(f.Whereabouts, sentence)
	}
}

// locate says what can be concluded, and no more: success leaves no record.
func (s *System) locate(ctx context.Context, f *Found) error {
	accounted := map[string]bool{} // by queue
	for _, l := range f.Letters {
		if l.ArchivedUntil.IsZero() {
			accounted[l.Queue] = true
			f.say("It is a dead letter at %s, from %s.", l.Queue, phrase.Ago(l.Time))
		} else {
			f.say("Its letter at %s is archived until %s.", l.Queue, l.ArchivedUntil.Format(time.DateOnly))
		}
	}
	for _, a := range f.Attempts {
		if !accounted[a.Queue] {
			accounted[a.Queue] = true
			f.say("It is being tried at %s: %s.", a.Queue, a.describe())
		}
	}
	if len(f.Actions) > 0 {
		last := f.Actions[0]
		f.say("It was %s by %s %s.", pastTense[last.Kind], last.By, phrase.Ago(last.Time))
		if last.Kind != ledger.Replayed && last.Kind != ledger.Edited {
			accounted[last.Messages[0].Queue] = true
		}
	}
	switch {
	case len(f.Errors) > 0:
		f.say("Some records could not be read, so there may be more to it.")
	case len(f.Blobs) > 0:
		return s.locateByBlobs(ctx, f, accounted)
	case !f.Any():
		f.say("The store has no trace of it. A small message that has not failed leaves none, so it was handled, is waiting, or was never sent.")
	}
	return nil
}

func (a Attempts) describe() string {
	text := phrase.Count(a.Failed, "attempt") + " failed"
	if a.Crashes > 0 {
		text += ", and " + phrase.Count(a.Crashes, "handler") + " did not return"
	}
	if !a.Due.IsZero() {
		text += "; the next is due " + phrase.Ago(a.Due)
	}
	return text
}

// locateByBlobs looks at each reader of the destinations that have its blobs.
func (s *System) locateByBlobs(ctx context.Context, f *Found, accounted map[string]bool) error {
	queues, err := s.Queues(ctx)
	if err != nil {
		return err
	}
	newest := map[databus.Destination]databus.Folder{}
	var destinations []databus.Destination
	for _, blob := range f.Blobs { // sorted by destination, then by hour
		destinations = append(destinations, blob.Destination)
		newest[blob.Destination] = blob.folder
	}
	for _, to := range slices.Compact(destinations) {
		alive, err := s.lastAlive(ctx, newest[to])
		if err != nil {
			return err
		}
		marks, err := s.ledger.Marks(ctx, to)
		if err != nil {
			f.unreadable(err)
		}
		for _, q := range queues.Queues {
			i := slices.IndexFunc(marks, func(m ledger.Mark) bool { return m.Holder.Base() == q.reader.holder })
			if i >= 0 && !accounted[q.Name] {
				f.say("%s", q.guess(marks[i].CaughtUp.After(alive), outboxMayHave(marks, alive)))
			}
		}
		if len(f.Whereabouts) == 0 {
			f.say("It was sent to %s, and no endpoint is known to read that.", to)
		}
	}
	return nil
}

// lastAlive is the time that a reader must have caught up with to be past a folder.
func (s *System) lastAlive(ctx context.Context, folder databus.Folder) (time.Time, error) {
	hour := folder.Hour
	for hold, err := range s.ledger.Holds(ctx, folder) {
		if err != nil {
			return time.Time{}, err
		}
		hour = max(hour, hold.Parsed)
	}
	return hour.End().Add(janitor.DefaultGrace), nil
}

func outboxMayHave(marks []ledger.Mark, alive time.Time) bool {
	return slices.ContainsFunc(marks, func(m ledger.Mark) bool { return m.Holder.IsOutbox() && !m.CaughtUp.After(alive) })
}

func (q Queue) guess(caughtUp, mayBeInOutbox bool) string {
	const handled = "it was handled, unless it expired or its send failed"
	empty := q.Waiting == 0 && q.Delayed == 0
	switch {
	case mayBeInOutbox && (caughtUp || empty):
		return fmt.Sprintf("It is not waiting in %s. It was handled, or is still in an outbox.", q.Name)
	case caughtUp:
		return fmt.Sprintf("The endpoint of %s has since caught up, so %s.", q.Name, handled)
	case empty && q.InFlight == 0:
		return fmt.Sprintf("Queue %s is empty, so %s.", q.Name, handled)
	case empty:
		return fmt.Sprintf("Nothing waits in %s, so it is in a handler now, or %s.", q.Name, handled)
	case q.State == NeverRead:
		return fmt.Sprintf("It is probably waiting in %s, which no endpoint has ever read.", q.Name)
	}
	return fmt.Sprintf("It may be waiting in %s (waiting: %v, delayed: %v, endpoint: %s), or may have been handled.", q.Name, q.Waiting, q.Delayed, q.State)
}
