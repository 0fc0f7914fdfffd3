package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/ledger"
	"github.com/claimbus/claimbus/internal/phrase"
)

const defaultJanitorWithin = 26 * time.Hour

// Status is the dead letters, what is kept past its retention, and the janitor.
type Status struct {
	Time     time.Time `json:"time"`
	Problems []Problem `json:"problems"`
	// Errors are the reads that failed, each also among Problems. With any, the
	// amounts may be too low.
	Errors           []string         `json:"errors"`
	DeadLetters      Amount           `json:"deadLetters"`
	OldestDeadLetter time.Time        `json:"oldestDeadLetter,omitzero"`
	ArchivedLetters  Amount           `json:"archivedLetters"`
	Held             Amount           `json:"held"`
	Holders          []janitor.Holder `json:"holders"`
	// Deletable is the blobs that wait for the janitor.
	Deletable Amount `json:"deletable"`
	// LastSweep is nil if the janitor has never run.
	LastSweep *Sweep `json:"lastSweep"`
}

// StatusAfter is the status that a real sweep leaves, without its Problems.
func StatusAfter(r janitor.Report) Status {
	status := statusIn(r)
	status.LastSweep = &Sweep{
		Started: r.Started, Finished: r.Finished, Errors: len(r.Errors),
		DeletedBlobs: r.Deleted.Blobs.Count, DeletedBytes: r.Deleted.Blobs.Bytes, HeldBlobs: r.Held.Count, HeldBytes: r.Held.Bytes,
	}
	return status
}

func statusIn(r janitor.Report) Status {
	return Status{
		Time: r.Started, Problems: []Problem{}, Errors: r.Errors, DeadLetters: r.DeadLetters, OldestDeadLetter: r.OldestDeadLetter,
		ArchivedLetters: r.ArchivedLetters, Held: r.Held, Holders: r.Holders,
	}
}

// Status reads only the store, and lists no blob that is within its retention. It
// fails only if ctx ends: what it cannot read is a problem.
func (s *System) Status(ctx context.Context, limits Limits) (Status, error) {
	report, _ := janitor.Sweep(ctx, s.Store(), janitor.Config{DryRun: true}) // its errors are in the report
	status := statusIn(report)
	status.Deletable = report.Deleted.Blobs
	last, found, unread := s.ledger.LastSweep(ctx)
	if unread != nil {
		status.Errors = append(status.Errors, unread.Error())
	} else if found {
		status.LastSweep = &last
	}
	for _, text := range status.Errors {
		status.alert(AboutStorage, text, "")
	}
	s.findMixUps(ctx, &status)
	status.judgeAmounts(limits)
	if unread == nil {
		status.judgeJanitor(limits)
	}
	return status, ctx.Err()
}

func (s *Status) alert(topic Topic, text, fix string) {
	s.Problems = append(s.Problems, Problem{Severity: Alert, Topic: topic, Text: text, Fix: fix})
}

// findMixUps finds a second store or a second broker.
func (s *System) findMixUps(ctx context.Context, status *Status) {
	if err := s.ledger.Refusal(ctx); errors.Is(err, ledger.ErrWrongStore) || err != nil && len(status.Errors) == 0 {
		status.alert(AboutStorage, err.Error(), "")
	}
	marks, _ := s.ledger.Marks(ctx, "") // the sweep reports those that matter and cannot be read
	latest := map[ledger.Mark]ledger.Mark{}
	readerOf := func(m ledger.Mark) ledger.Mark {
		return ledger.Mark{Destination: m.Destination, Holder: m.Holder.Base()}
	}
	for _, m := range marks {
		if other, found := latest[readerOf(m)]; m.Broker.ID != "" && (!found || m.CaughtUp.After(other.CaughtUp)) {
			latest[readerOf(m)] = m
		}
	}
	for _, m := range marks {
		if err := m.Foreign(latest[readerOf(m)].Broker); err != nil {
			status.alert(AboutStorage, err.Error(), "")
		}
	}
}

func (s *Status) judgeAmounts(limits Limits) {
	if s.DeadLetters.Count > limits.MaxDead {
		s.alert(AboutLetters, phrase.Count(s.DeadLetters.Count, "dead letter"), "see claimbus dead analyze")
	}
	if limits.MaxHeld > 0 && s.Held.Bytes > limits.MaxHeld {
		s.alert(AboutStorage, phrase.Bytes(s.Held.Bytes)+" is held past its retention", "see claimbus usage")
	}
}

func (s *Status) judgeJanitor(limits Limits) {
	switch last := s.LastSweep; {
	case last != nil && last.Errors > 0:
		s.alert(AboutJanitor, "the janitor's last run had "+phrase.Count(last.Errors, "error"), "see its output")
	case limits.NoJanitor:
	case last == nil:
		s.alert(AboutJanitor, "the janitor has never run", "schedule databus-janitor")
	case time.Since(last.Finished) > cmp.Or(limits.JanitorWithin, defaultJanitorWithin):
		s.alert(AboutJanitor, "the janitor last ran "+phrase.Ago(last.Finished), "check its schedule")
	}
}

// DescribeHolder names what keeps blobs past their retention, such as "dead letters".
func DescribeHolder(h janitor.Holder) string {
	switch h.Reason {
	case janitor.ByMark:
		return fmt.Sprintf("the mark of %s (caught up: %s)", h.Mark, phrase.Ago(h.CaughtUp))
	case janitor.ByHold:
		return "messages that are delayed or in hand"
	case janitor.ByDeadLetter:
		return "dead letters"
	case janitor.ByArchive:
		return "archived letters"
	}
	return string(h.Reason)
}

// Point is the status as a point of the history, without the stored bytes.
func (s *Status) Point() Point {
	return Point{Time: s.Time, DeadLetters: s.DeadLetters.Count, HeldBytes: s.Held.Bytes}
}
