package ledger

import (
	"context"
	"slices"
	"time"

	"github.com/claimbus/claimbus/databus"
)

// A probe cannot see a message that is leased to a consumer which crashed, or
// never got the broker's answer, before it could write a hold. Later probes make
// up for that: the message would have to be lost like this at each of them.
const (
	// ConfirmAfter is how far apart probes must be, at least.
	ConfirmAfter = 30 * time.Minute
	// Confirmations is how many later probes must agree with one.
	Confirmations = 3
	// longestWait is more than any broker's longest lease, with ConfirmAfter.
	longestWait = 8 * 24 * time.Hour
)

// Probe is one look at a holder's queue.
type Probe struct {
	Made time.Time
	// CaughtUp is a time from before which no message was ready.
	CaughtUp time.Time
	// Hidden is until when a message that the probe could not see may stay
	// hidden. Only a probe that has caught up with that confirms this one.
	Hidden time.Time
}

// SawEmpty records that the holder's queue had no ready message at a time, on
// whichever broker has that mark.
func (l *Ledger) SawEmpty(ctx context.Context, to databus.Destination, holder Holder, at time.Time) error {
	return l.MoveMark(ctx, to, Reader{Holder: holder}, Probe{Made: at, CaughtUp: at})
}

// MoveMark records a probe in the reader's mark, which it creates if need be.
// The mark moves to the probe after [Confirmations] more.
func (l *Ledger) MoveMark(ctx context.Context, to databus.Destination, r Reader, p Probe) error {
	own, err := l.ownMarks(ctx, to, r, true)
	if err != nil {
		return err
	}
	return l.record(ctx, to, own, p)
}

// MoveLeftMark is [Ledger.MoveMark] for a topic that the reader no longer asks
// for. It creates no mark, and reports whether there is one.
func (l *Ledger) MoveLeftMark(ctx context.Context, to databus.Destination, r Reader, p Probe) (found bool, err error) {
	own, err := l.ownMarks(ctx, to, r, false)
	if err != nil {
		return true, err
	}
	return len(own) > 0, l.record(ctx, to, own, p)
}

func (l *Ledger) record(ctx context.Context, to databus.Destination, own []ownMark, p Probe) error {
	for _, m := range own {
		if counts := m.add(p); !counts && !m.unsaved {
			continue
		}
		// A probe says nothing of the messages in this process's own hands.
		if err := l.holdKept(ctx); err != nil {
			return err
		}
		if err := l.writeMark(ctx, to, m.holder, m.markRecord); err != nil {
			return err
		}
	}
	return nil
}

// add takes a probe in, unless it is too close to the last.
func (r *markRecord) add(p Probe) bool {
	// What lies far in the future came from a wrong clock, and is dropped.
	r.EmptyAt = slices.DeleteFunc(r.EmptyAt, func(at time.Time) bool { return at.Sub(p.Made) >= ConfirmAfter })
	if r.Hidden.Sub(p.Made) > longestWait {
		r.Hidden = time.Time{}
	}
	if n := len(r.EmptyAt); n > 0 && (p.CaughtUp.Sub(r.EmptyAt[n-1]) < ConfirmAfter || p.CaughtUp.Before(r.Hidden)) {
		return false
	}
	r.EmptyAt = append(r.EmptyAt, p.CaughtUp.UTC())
	if len(r.EmptyAt) > Confirmations {
		r.CaughtUp = r.EmptyAt[0]
		r.EmptyAt = r.EmptyAt[1:]
	}
	r.Hidden = time.Time{}
	if p.Hidden.Sub(p.CaughtUp) > ConfirmAfter {
		r.Hidden = p.Hidden.UTC()
	}
	return true
}
