package janitor

import (
	"slices"
	"time"

	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

// Report says what a sweep deleted, or in a dry run would delete, and what it
// had to keep. Blobs within their retention are neither listed nor counted.
type Report struct {
	DryRun   bool      `json:"dryRun"`
	Started  time.Time `json:"started"`
	Finished time.Time `json:"finished"`
	Deleted  Deleted   `json:"deleted"`
	// Held is the blobs that are past their retention and still needed.
	Held Amount `json:"held"`
	// Holders says who needs them. A blob counts for each that does.
	Holders []Holder `json:"holders"`
	// ByDestination splits the blobs that were deleted and held.
	ByDestination map[databus.Destination]Share `json:"byDestination,omitempty"`
	// DeadLetters and ArchivedLetters are those that remain.
	DeadLetters     Amount `json:"deadLetters"`
	ArchivedLetters Amount `json:"archivedLetters"`
	// OldestDeadLetter is when it was stored, by the store's clock.
	OldestDeadLetter time.Time `json:"oldestDeadLetter,omitzero"`
	Errors           []string  `json:"errors"`
}

// Share is one destination's part of a sweep.
type Share struct {
	Deleted Amount `json:"deleted"`
	Held    Amount `json:"held"`
}

// share credits a destination with what has been counted since before.
func (r *Report) share(to databus.Destination, before Share) {
	added := Share{r.Deleted.Blobs.minus(before.Deleted), r.Held.minus(before.Held)}
	if added == (Share{}) {
		return
	}
	if r.ByDestination == nil {
		r.ByDestination = map[databus.Destination]Share{}
	}
	r.ByDestination[to] = added
}

// Amount is a number of objects, and their size in the store.
type Amount struct {
	Count int64 `json:"count"`
	Bytes int64 `json:"bytes"`
}

func (a *Amount) add(other Amount) {
	a.Count += other.Count
	a.Bytes += other.Bytes
}

func (a *Amount) minus(other Amount) Amount {
	return Amount{a.Count - other.Count, a.Bytes - other.Bytes}
}

// Deleted counts what is certainly gone. A batch that failed in part is left out.
type Deleted struct {
	Blobs           Amount `json:"blobs"`
	Holds           Amount `json:"holds"`
	ArchivedLetters Amount `json:"archivedLetters"`
	DeadLetters     Amount `json:"deadLetters"` // only with MaxAge
	Counters        Amount `json:"counters"`
	// Records are old actions, history and signs of life.
	Records Amount `json:"records"`
	Uploads int    `json:"uploads"` // that were abandoned
}

// Reason is why a blob stays past its retention.
type Reason string

// The reasons.
const (
	ByMark       Reason = "mark"         // an endpoint or an outbox has not caught up
	ByHold       Reason = "hold"         // a message is delayed, in hand, or was so just now
	ByDeadLetter Reason = "dead-letters" // they wait to be replayed, archived or discarded
	ByArchive    Reason = "archive"      // archived letters within their own retention
)

// Holder is one thing that keeps blobs of a destination past their retention.
type Holder struct {
	Destination databus.Destination `json:"destination"`
	Reason      Reason              `json:"reason"`
	// Mark and CaughtUp are set for [ByMark]. CaughtUp is zero if it never has.
	Mark     ledger.Holder `json:"mark,omitempty"`
	CaughtUp time.Time     `json:"caughtUp,omitzero"`
	Held     Amount        `json:"held"`
}

// addHolder adds to a holder's amount. Those of a destination come together.
func (r *Report) addHolder(h Holder) {
	if h.Held.Count == 0 {
		return
	}
	for i, known := range slices.Backward(r.Holders) {
		if known.Destination != h.Destination {
			break
		}
		if known.Reason == h.Reason && known.Mark == h.Mark {
			r.Holders[i].Held.add(h.Held)
			return
		}
	}
	r.Holders = append(r.Holders, h)
}

func (r *Report) record() ledger.Sweep {
	return ledger.Sweep{
		Started: r.Started, Finished: r.Finished, Errors: len(r.Errors),
		DeletedBlobs: r.Deleted.Blobs.Count, DeletedBytes: r.Deleted.Blobs.Bytes, HeldBlobs: r.Held.Count, HeldBytes: r.Held.Bytes,
	}
}
