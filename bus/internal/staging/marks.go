package staging

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// An outbox's mark on a destination is a time by which every message sent there
// has left the table, or was rolled back. A row's hold is no older than the row,
// so the janitor spares its blobs for as long as it stays.
//
// Rows that a relay has leased or postponed are still in the table. A delayed
// message leaves at once, with a hold for the hour in which it is due. That
// leaves the rows of open transactions, which no query sees.
//
// A copy of the database has the outbox's ID and other rows. So a mark's holder
// is the ID together with the database's location, and no copy can move the
// marks of another. Programs that know no locations use the ID alone. Those
// marks belong to the database in which a relay first recorded its location.

func (t *Table) holderAt(l sqldb.Location) ledger.Holder {
	sum := sha256.Sum256([]byte(l.ID))
	return ledger.Outbox(fmt.Sprintf("%s-%x", t.rows.ID(), sum[:6]))
}

// locate runs again and again, because a pool can reconnect to a copy.
func (t *Table) locate(ctx context.Context) (sqldb.Location, error) {
	here, err := t.rows.Locate(ctx)
	if err == nil {
		t.holder.Store(new(t.holderAt(here)))
	}
	return here, err
}

// lineage is a database and those that it was copied from.
type lineage struct {
	here      sqldb.Location
	originals []sqldb.Location
	// The holders whose marks this database moves, and those whose marks it leaves.
	own, others []ledger.Holder
}

func (t *Table) lineage(ctx context.Context) (lineage, error) {
	here, err := t.locate(ctx)
	if err != nil {
		return lineage{}, err
	}
	recorded, err := t.rows.Locations(ctx)
	if err != nil {
		return lineage{}, err
	}
	isHere := func(l sqldb.Location) bool { return l.ID == here.ID }
	if !slices.ContainsFunc(recorded, isHere) {
		if err := t.rows.RecordLocation(ctx, here); err != nil {
			return lineage{}, err
		}
	}
	l := lineage{here: here, originals: slices.DeleteFunc(recorded, isHere), own: []ledger.Holder{t.holderAt(here)}}
	for _, original := range l.originals {
		l.others = append(l.others, t.holderAt(original))
	}
	if idAlone := ledger.Outbox(t.rows.ID()); len(l.originals) == 0 {
		l.own = append(l.own, idAlone)
	} else {
		l.others = append(l.others, idAlone)
	}
	return l, nil
}

// marksOf lists the holders' marks, without their times. It asks the store,
// because a send that was rolled back leaves a mark and no row.
func (t *Table) marksOf(ctx context.Context, holders []ledger.Holder) (marks []ledger.Mark, err error) {
	for _, holder := range holders {
		marked, err := t.ledger.MarkedBy(ctx, holder)
		if err != nil {
			return nil, err
		}
		for _, to := range marked {
			marks = append(marks, ledger.Mark{Destination: to, Holder: holder})
		}
	}
	return marks, nil
}

// MoveMarks tells the janitor how far the outbox has caught up.
func (t *Table) MoveMarks(ctx context.Context) error {
	l, err := t.lineage(ctx)
	if err != nil {
		return err
	}
	if len(l.originals) > 0 && !t.adopted.Load() {
		if err := t.adopt(ctx, l); err != nil {
			return err
		}
		t.adopted.Store(true)
	}
	marks, err := t.marksOf(ctx, l.own)
	if err != nil || len(marks) == 0 {
		return err
	}
	// In this order, a transaction that commits meanwhile shows in one or the other.
	committed, err := t.rows.CommittedBy(ctx)
	if err != nil {
		return err
	}
	backlogs, err := t.rows.SureBacklogs(ctx)
	if err != nil {
		return err
	}
	oldest := map[databus.Destination]Backlog{}
	for _, b := range backlogs {
		oldest[b.Destination] = b
	}
	for _, mark := range marks {
		mark.CaughtUp = committed
		if b, waiting := oldest[mark.Destination]; waiting && b.Oldest.Before(committed) {
			mark.CaughtUp = b.Oldest
		}
		err = errors.Join(err, t.ledger.SetMark(ctx, mark))
	}
	return err
}

// adopt gives a copy its own marks for the rows that it was made with. It then
// names the original's, which nothing moves if the database was moved.
func (t *Table) adopt(ctx context.Context, l lineage) error {
	theirs, err := t.marksOf(ctx, l.others)
	if err != nil || len(theirs) == 0 {
		return err
	}
	var commands, originals []string
	for _, mark := range theirs {
		if err := t.ledger.EnsureMark(ctx, mark.Destination, t.holderAt(l.here)); err != nil {
			return err
		}
		commands = append(commands, fmt.Sprintf("claimbus marks forget %s %s", mark.Destination, mark.Holder))
	}
	for _, original := range l.originals {
		originals = append(originals, original.Name)
	}
	t.bus.Logger().Warn("claimbus: this outbox is a copy of one that uses the same store. If the original is gone, forget its marks, or they hold blobs for ever",
		"copy", l.here.Name, "original", originals, "commands", commands)
	return nil
}

// ForgetMarks deletes the outbox's marks. Call it only while the table is empty
// and no process can send.
func (t *Table) ForgetMarks(ctx context.Context) error {
	l, err := t.lineage(ctx)
	if err != nil {
		return err
	}
	marks, err := t.marksOf(ctx, l.own)
	for _, mark := range marks {
		err = errors.Join(err, t.ledger.ForgetMark(ctx, mark.Destination, mark.Holder))
	}
	return err
}
