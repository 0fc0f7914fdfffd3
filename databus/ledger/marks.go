package ledger

import (
	"context"
	"errors"
	"path"
	"slices"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/databus"
)

const markRoot = "marks"

// Holder is what reads a destination, as it stands in keys: an endpoint, which
// is its queue's destination, or an outbox.
type Holder string

// Outbox returns the holder for an outbox.
func Outbox(name string) Holder { return Holder("outbox." + databus.Escape(name)) }

// Mark says that a holder had caught up with a destination at a time. The zero
// time holds everything.
type Mark struct {
	Destination databus.Destination `json:"destination"`
	Holder      Holder              `json:"holder"`
	CaughtUp    time.Time           `json:"caughtUp"`
}

type markRecord struct {
	CaughtUp time.Time `json:"caughtUp"`
	// EmptyAt are the probes that wait to be confirmed, oldest first. Being
	// stored, they let short-lived consumers move the mark too.
	EmptyAt []time.Time `json:"emptyAt,omitempty"`
}

// A probe cannot see a message that is leased to a consumer which crashed, or
// never got the broker's answer, before it could write a hold. Later probes make
// up for that: the message would have to be lost like this at each of them.
const (
	// ConfirmAfter is how far apart probes must be, for a lease to run out.
	ConfirmAfter = 30 * time.Minute
	// Confirmations is how many later probes must agree with one.
	Confirmations = 3
)

func markKey(to databus.Destination, holder Holder) string {
	return markRoot + "/" + string(to) + "/" + string(holder)
}

// SetMark writes a mark, unless a newer version wrote it.
func (l *Ledger) SetMark(ctx context.Context, m Mark) error {
	return l.replace(ctx, markKey(m.Destination, m.Holder), markRecord{CaughtUp: m.CaughtUp.UTC()})
}

// SawEmpty records that the holder's queue had no ready message at a time. The
// mark moves to that time after [Confirmations] more probes.
func (l *Ledger) SawEmpty(ctx context.Context, to databus.Destination, holder Holder, at time.Time) error {
	key := markKey(to, holder)
	var record markRecord
	if err := l.read(ctx, key, &record); errors.Is(err, blobstore.ErrNotFound) || errors.Is(err, databus.ErrCorrupt) {
		record = markRecord{}
	} else if err != nil {
		return err
	}
	// A probe far in the future came from a wrong clock, and is dropped.
	probes := slices.DeleteFunc(record.EmptyAt, func(probe time.Time) bool { return probe.Sub(at) >= ConfirmAfter })
	if len(probes) > 0 && at.Sub(probes[len(probes)-1]) < ConfirmAfter {
		return nil
	}
	// An empty queue says nothing of the messages in this process's own hands.
	if err := l.holdKept(ctx); err != nil {
		return err
	}
	if record.EmptyAt = append(probes, at.UTC()); len(record.EmptyAt) > Confirmations {
		record.CaughtUp, record.EmptyAt = record.EmptyAt[0], record.EmptyAt[1:]
	}
	return l.write(ctx, key, nil, record)
}

// EnsureMark creates a missing mark as zero. It looks once an hour at most.
// Losing a race with SetMark only holds blobs for longer.
func (l *Ledger) EnsureMark(ctx context.Context, to databus.Destination, holder Holder) error {
	key := markKey(to, holder)
	l.mu.Lock()
	seen := l.ensured[key]
	l.mu.Unlock()
	if time.Since(seen) < time.Hour {
		return nil
	}
	existing, err := l.store.Get(ctx, key)
	if errors.Is(err, blobstore.ErrNotFound) {
		err = l.write(ctx, key, nil, markRecord{})
	} else if err == nil {
		_ = existing.Close()
	}
	if err == nil {
		l.mu.Lock()
		l.ensured[key] = time.Now()
		l.mu.Unlock()
	}
	return err
}

// Marks reads the marks of a destination, or of all if to is empty. If some are
// corrupt or newer, it returns the others along with the error.
func (l *Ledger) Marks(ctx context.Context, to databus.Destination) ([]Mark, error) {
	listed, err := l.listMarks(ctx, to)
	if err != nil {
		return nil, err
	}
	var marks []Mark
	var unreadable []error
	for _, mark := range listed {
		var record markRecord
		switch err := l.read(ctx, markKey(mark.Destination, mark.Holder), &record); {
		case err == nil:
			mark.CaughtUp = record.CaughtUp
			marks = append(marks, mark)
		case errors.Is(err, databus.ErrCorrupt), errors.Is(err, databus.ErrNewerFormat):
			unreadable = append(unreadable, err)
		case !errors.Is(err, blobstore.ErrNotFound): // which was forgotten meanwhile
			return nil, err
		}
	}
	return marks, errors.Join(unreadable...)
}

// MarkedBy lists the destinations on which a holder has a mark. It reads no
// mark, so a damaged one cannot stop it.
func (l *Ledger) MarkedBy(ctx context.Context, holder Holder) (marked []databus.Destination, err error) {
	listed, err := l.listMarks(ctx, "")
	for _, mark := range listed {
		if mark.Holder == holder {
			marked = append(marked, mark.Destination)
		}
	}
	return marked, err
}

// listMarks returns only what the keys say.
func (l *Ledger) listMarks(ctx context.Context, to databus.Destination) (marks []Mark, err error) {
	for entry, err := range l.store.Walk(ctx, path.Join(markRoot, string(to))) {
		if err != nil {
			return nil, err
		}
		dir, holder := path.Split(entry.Key)
		destination, ok := databus.ParseDestination(path.Base(dir))
		if ok && markKey(destination, Holder(holder)) == entry.Key {
			marks = append(marks, Mark{Destination: destination, Holder: Holder(holder)})
		}
	}
	return marks, nil
}

// ForgetMark deletes a mark, so that it holds no blob any more.
func (l *Ledger) ForgetMark(ctx context.Context, to databus.Destination, holder Holder) error {
	return l.store.Delete(ctx, markKey(to, holder))
}

// Ping checks that the store answers, with a read that every role may make.
func (l *Ledger) Ping(ctx context.Context) error {
	err := l.read(ctx, markRoot+"/ping")
	if errors.Is(err, blobstore.ErrNotFound) {
		return nil
	}
	return err
}
