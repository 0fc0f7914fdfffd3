package ops

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

// State says whether anything reads a queue or an outbox.
type State string

// The states.
const (
	Running State = "running"
	Stopped State = "stopped"
	// Retired has shown no life for a week, or has stopped and lost its queue.
	Retired State = "retired"
	// NeverRead has no sign that an endpoint or a relay has ever run.
	NeverRead State = "never read"
	// Unseen has a reader that leaves no signs of life, such as other software.
	Unseen State = "unknown"
)

const defaultRetiredAfter = 7 * 24 * time.Hour

// Instance is a running endpoint or relay, as of its last sign of life.
type Instance struct {
	Host     string    `json:"host"`
	PID      int       `json:"pid"`
	Started  time.Time `json:"started"`
	LastSeen time.Time `json:"lastSeen"`
	// Handled and Failed count attempts. The rates are a second, over the ten
	// minutes or less before LastSeen.
	Handled     int64   `json:"handled"`
	Failed      int64   `json:"failed"`
	HandledRate float64 `json:"handledRate"`
	FailedRate  float64 `json:"failedRate"`
	Paused      bool    `json:"paused"`
	BreakerOpen bool    `json:"breakerOpen"`
	// Error is why it could not receive.
	Error string `json:"error,omitempty"`
}

// reader is what the store knows of an endpoint or an outbox.
type reader struct {
	holder     ledger.Holder
	name       string // if the broker or the caller gave it
	named      bool   // by the caller
	marks      []ledger.Mark
	created    bool // by a sender
	instances  []Instance
	lastSign   ledger.Sign
	signedAt   time.Time
	probedAt   time.Time // of endpoints that leave no sign
	dead       int64
	oldestDead time.Time
	newestDead time.Time
}

func (r *reader) lastSeen() time.Time { return later(r.signedAt, later(r.probedAt, r.newestDead)) }

// inStore reports whether the queue is this system's, and not just on its broker.
func (r *reader) inStore() bool { return r.created || len(r.marks) > 0 || !r.lastSeen().IsZero() }

func (r *reader) state(retiredAfter time.Duration) State {
	const lastWords = 5 * time.Minute // an endpoint probes after it has signed off
	switch seen := r.lastSeen(); {
	case len(r.instances) > 0:
		return Running
	case seen.IsZero():
		return NeverRead
	case time.Since(seen) > retiredAfter:
		return Retired
	case seen.After(r.signedAt.Add(lastWords)) && r.lastSign.Stopped, seen.After(r.signedAt.Add(ledger.SignLasts)):
		return Unseen
	}
	return Stopped
}

// readers are by their holder, without the ending that tells a broker.
type readers map[ledger.Holder]*reader

func (rs readers) of(holder ledger.Holder) *reader {
	holder = holder.Base()
	if rs[holder] == nil {
		rs[holder] = &reader{holder: holder}
	}
	return rs[holder]
}

func (s *System) readers(ctx context.Context) (readers, error) {
	rs := readers{}
	for _, read := range []func(context.Context, readers) error{s.readSigns, s.readMarks, s.readCreated, s.countDead} {
		if err := read(ctx, rs); err != nil {
			return nil, err
		}
	}
	return rs, nil
}

// readSigns reads the signs that still count, and the last of each holder.
func (s *System) readSigns(ctx context.Context, rs readers) error {
	var listed []ledger.Listed[ledger.Holder]
	for sign, err := range s.ledger.Signs(ctx) {
		if err != nil {
			return err
		}
		listed = append(listed, sign)
	}
	slices.SortFunc(listed, func(a, b ledger.Listed[ledger.Holder]) int { return b.Modified.Compare(a.Modified) })
	for _, entry := range listed {
		r, fresh := rs.of(entry.Parsed), time.Since(entry.Modified) < ledger.SignLasts
		if !fresh && !r.signedAt.IsZero() {
			continue
		}
		sign, found, err := s.ledger.Sign(ctx, entry)
		if err != nil {
			return err
		}
		if found && r.signedAt.IsZero() {
			r.lastSign = sign
			r.signedAt = entry.Modified.UTC()
		}
		if found && fresh && !sign.Stopped {
			r.instances = append(r.instances, Instance{
				Host: sign.Host, PID: sign.PID, Started: sign.Started, LastSeen: entry.Modified.UTC(),
				Handled: sign.Handled, Failed: sign.Failed, HandledRate: sign.HandledRate, FailedRate: sign.FailedRate,
				Paused: sign.Paused, BreakerOpen: sign.BreakerOpen, Error: sign.Error,
			})
		}
	}
	for _, r := range rs {
		slices.SortFunc(r.instances, func(a, b Instance) int { return cmp.Or(cmp.Compare(a.Host, b.Host), cmp.Compare(a.PID, b.PID)) })
	}
	return nil
}

func (s *System) readMarks(ctx context.Context, rs readers) error {
	marks, err := s.ledger.ListMarks(ctx, "")
	for _, m := range marks {
		if m.Holder.Base() == ledger.Unknown {
			continue
		}
		r := rs.of(m.Holder)
		r.marks = append(r.marks, m)
		if len(r.instances) > 0 {
			continue
		}
		probed, err := s.ledger.LastProbe(ctx, m.Destination, m.Holder)
		if err != nil && !errors.Is(err, databus.ErrNewerFormat) {
			return err
		}
		r.probedAt = later(r.probedAt, probed)
	}
	return err
}

func (s *System) readCreated(ctx context.Context, rs readers) error {
	for note, err := range s.ledger.Created(ctx) {
		if err != nil {
			return err
		}
		rs.of(ledger.Holder(note.Parsed)).created = true
	}
	return nil
}

func (s *System) countDead(ctx context.Context, rs readers) error {
	for letter, err := range s.ledger.DeadLetters(ctx) {
		if err != nil {
			return err
		}
		r := rs.of(ledger.Holder(letter.Parsed.Endpoint))
		r.dead++
		r.oldestDead = earlier(r.oldestDead, letter.Modified.UTC())
		r.newestDead = later(r.newestDead, letter.Modified.UTC())
	}
	return nil
}
