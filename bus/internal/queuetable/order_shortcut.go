package queuetable

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/claimbus/claimbus/internal/sqldb"
)

// A shortcut is a pass of one statement, for a quick reader on PostgreSQL that has
// a batch left of the front it read. While handlers keep the processors busy, each
// round trip of a whole pass waits for one, and the database stands idle.
//
// The statement takes the turn, inserts the rows of the lines, and delivers only to
// those that had none. A line with no row has no message, so these are the first of
// their groups. It parks nothing and looks at no free line, so whole passes go between.

// takeShortcut returns nil, and has changed nothing, if a whole pass is needed.
func (r *Reader) takeShortcut(ctx context.Context, limit int) (*pass, error) {
	t := r.table
	if r.pacer == nil || t.order.shortcut == "" || len(r.front.messages) < limit || time.Since(r.passedAt) > quickRun {
		return nil, nil
	}
	p := newPass(r, nil, limit)
	held, othersFree := r.pacer.lines()
	if !p.quick || othersFree {
		return nil, nil
	}
	p.sort(p.nextOfFront(limit, held))
	if p.room > 0 || len(p.parked) > 0 {
		return nil, nil
	}
	p.forgetSorted()
	p.front.cut = true // more may have come

	holders := map[int64]int64{}
	for line, run := range p.runs {
		holders[line] = run.holder
	}
	err := t.db.Write(ctx, sqldb.Tidies, func(q sqldb.Querier) error {
		p.q = q
		return p.deliver(ctx, t.order.shortcut, r.queue, jsonObject(holders), t.turnName(r.queue))
	})
	if err != nil {
		return nil, err
	}
	// These were locked by another reader, or for messages that one has had.
	// If they cannot be freed, their locks run out.
	vacant := slices.DeleteFunc(slices.Collect(maps.Values(p.runs)), func(r *run) bool { return r.unsettled > 0 })
	t.lockFor(ctx, vacant, 0)
	maps.DeleteFunc(p.runs, func(_ int64, r *run) bool { return r.unsettled == 0 })
	return p, nil
}
