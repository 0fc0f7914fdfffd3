package queuetable

import (
	"context"
	"database/sql"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// maxSort is the most messages that one pass sorts, while other readers wait.
const maxSort = 512

// pass is one transaction of an ordered reader. It fills a batch from the lines
// that are free, and then from the front of the queue. It decides first, and
// writes last.
type pass struct {
	*Table
	q     sqldb.Querier
	queue string
	room  int // left in the batch

	front       front
	overtakenAt time.Time
	quick       bool           // see [pacer]
	soonFree    map[int64]bool // lines whose messages stay at the front

	runs    map[int64]*run  // by line
	taken   map[int64]int64 // each message's line, or zero, by its ID
	parked  map[int64]int64 // the same, for those that have to wait
	blocked map[int64]bool  // the lines that have a row, and messages ahead of the front's
	emptied []int64         // lines

	deliveries []*transport.Delivery
	passedOver bool // whether room is left, and the front has only messages of soonFree
}

func newPass(r *Reader, q sqldb.Querier, limit int) *pass {
	p := &pass{
		Table: r.table, q: q, queue: r.queue, room: limit, front: r.front, overtakenAt: r.overtakenAt,
		runs: map[int64]*run{}, taken: map[int64]int64{}, parked: map[int64]int64{}, blocked: map[int64]bool{},
	}
	if r.pacer != nil {
		p.quick, p.soonFree = r.pacer.look()
	}
	return p
}

// run looks at toSort messages of the front, or at as many as there is room for.
func (p *pass) run(ctx context.Context, toSort int) error {
	if err := p.takeTurn(ctx, p.q, p.queue); err != nil {
		return err
	}
	if err := p.takeFromLines(ctx); err != nil {
		return err
	}
	if err := p.takeFromFront(ctx, max(toSort, p.room)); err != nil {
		return err
	}
	if err := p.writeMessages(ctx); err != nil {
		return err
	}
	return p.writeLines(ctx)
}

func (p *pass) take(id, line int64) {
	p.taken[id] = line
	p.room--
	if line != 0 && p.runs[line] == nil {
		p.runs[line] = &run{line: line, holder: 1 + rand.Int64N(1<<62)}
	}
}

// pairs runs a query whose columns are two numbers.
func (p *pass) pairs(ctx context.Context, query string, args []any, each func(a, b int64)) error {
	return sqldb.EachRow(ctx, p.q, query, args, func(rows *sql.Rows) error {
		var a, b int64
		if err := rows.Scan(&a, &b); err != nil {
			return err
		}
		each(a, b)
		return nil
	})
}

// freeLines puts a line whose lock or delay has ended behind the messages that
// were due before that, or one that keeps failing could take every small batch.
func (p *pass) freeLines(ctx context.Context) (lines []int64, err error) {
	err = p.pairs(ctx, p.order.freeLines, []any{p.queue, p.room}, func(line, overtakes int64) {
		if overtakes == 0 {
			lines = append(lines, line)
		}
	})
	return lines, err
}

func (p *pass) takeFromLines(ctx context.Context) error {
	lines, err := p.freeLines(ctx)
	if err != nil || len(lines) == 0 {
		return err
	}
	share := min((p.room+len(lines)-1)/len(lines), maxRun)
	heads := map[int64][]int64{}
	err = p.pairs(ctx, p.order.heads, []any{p.queue, p.dialect.array(lines), share}, func(line, id int64) {
		heads[line] = append(heads[line], id)
	})
	if err != nil {
		return err
	}
	for _, line := range lines {
		ids := heads[line]
		if len(ids) == 0 {
			p.emptied = append(p.emptied, line)
		}
		slices.Sort(ids)
		for _, id := range ids[:min(len(ids), p.room)] {
			p.take(id, line)
		}
	}
	return nil
}

func (p *pass) takeFromFront(ctx context.Context, limit int) error {
	if p.room == 0 {
		return nil
	}
	if err := p.refreshFront(ctx, limit); err != nil {
		return err
	}
	next := p.nextOfFront(limit, p.soonFree)
	if err := p.findBlocked(ctx, next); err != nil {
		return err
	}
	p.sort(next)
	p.forgetSorted()
	p.passedOver = p.room > 0 && len(next) < limit && len(p.front.messages) > 0
	return nil
}

// nextOfFront returns the first messages of the front that are not of some lines.
func (p *pass) nextOfFront(limit int, without map[int64]bool) (next []unsorted) {
	for _, m := range p.front.messages {
		if len(next) == limit {
			break
		}
		if !without[m.line] {
			next = append(next, m)
		}
	}
	return next
}

// forgetSorted makes a copy, since the reader's front must stay whole if the pass runs again.
func (p *pass) forgetSorted() {
	p.front.messages = slices.DeleteFunc(slices.Clone(p.front.messages), p.isSorted)
}

// refreshFront reads the front again, unless a quick reader has enough of it left.
func (p *pass) refreshFront(ctx context.Context, limit int) (err error) {
	if p.quick && len(p.front.messages) >= limit && time.Since(p.front.readAt) < rewindEvery {
		p.front.cut = true // more may have come
		return nil
	}
	if p.quick && time.Since(p.overtakenAt) > aloneAfter {
		limit = max(limit, min(lookAhead*p.room, maxLookAhead))
	}
	p.front, err = p.readFront(ctx, p.q, p.queue, limit)
	return err
}

func (p *pass) findBlocked(ctx context.Context, messages []unsorted) error {
	lines := map[int64]bool{}
	for _, m := range messages {
		lines[m.line] = true
	}
	delete(lines, 0)
	if len(lines) == 0 {
		return nil
	}
	existing, err := sqldb.Column[int64](ctx, p.q, p.order.existing, p.queue, p.dialect.array(slices.Sorted(maps.Keys(lines))))
	for _, line := range existing {
		p.blocked[line] = !slices.Contains(p.emptied, line)
	}
	return err
}

// sort takes or parks messages in their order, until the batch is full. For a quick
// reader, the first of a run brings some more of its line from further back.
func (p *pass) sort(messages []unsorted) {
	byLine := p.firstOfLines(messages)
	lengths := map[int64]int{}
	for _, m := range messages {
		switch {
		case p.room == 0:
			return
		case p.isSorted(m):
		case m.line != 0 && (p.blocked[m.line] || lengths[m.line] == maxRun):
			p.parked[m.id] = m.line
		default:
			ids := []int64{m.id}
			if first := byLine[m.line]; lengths[m.line] == 0 && len(first) > 0 {
				ids = first[:min(len(first), p.room)]
			}
			for _, id := range ids {
				p.take(id, m.line)
			}
			lengths[m.line] += len(ids)
		}
	}
}

// firstOfLines gives the IDs with which a run of each message's line would start.
func (p *pass) firstOfLines(messages []unsorted) map[int64][]int64 {
	share := min(p.room/runsInBatch, maxRun)
	if !p.quick || share < 2 {
		return nil
	}
	byLine := make(map[int64][]int64, len(messages))
	for _, m := range messages {
		byLine[m.line] = nil
	}
	delete(byLine, 0)
	for _, m := range p.front.messages {
		if ids, wanted := byLine[m.line]; wanted && len(ids) < share {
			byLine[m.line] = append(ids, m.id)
		}
	}
	return byLine
}

func (p *pass) isSorted(m unsorted) bool {
	_, taken := p.taken[m.id]
	_, parked := p.parked[m.id]
	return taken || parked
}

func (p *pass) writeLines(ctx context.Context) error {
	unused := slices.DeleteFunc(p.emptied, func(line int64) bool { return p.runs[line] != nil })
	if len(unused) > 0 {
		if _, err := p.q.ExecContext(ctx, p.order.dropLines, p.queue, p.dialect.array(unused)); err != nil {
			return err
		}
	}
	held, vacant := map[int64]int64{}, map[int64]int64{}
	for line, run := range p.runs {
		if run.unsettled > 0 {
			held[line] = run.holder
			continue
		}
		// Another reader had its messages. Later ones may have been parked all the same.
		vacant[line] = run.holder
		delete(p.runs, line)
	}
	if err := p.lock(ctx, held, p.lease); err != nil {
		return err
	}
	return p.lock(ctx, vacant, 0)
}

func (p *pass) lock(ctx context.Context, holders map[int64]int64, d time.Duration) error {
	if len(holders) == 0 {
		return nil
	}
	_, err := p.q.ExecContext(ctx, p.order.lock, p.queue, jsonObject(holders), milliseconds(d))
	return err
}

func (p *pass) writeMessages(ctx context.Context) error {
	if len(p.parked) > 0 {
		parked, err := sqldb.Changed(p.q.ExecContext(ctx, p.order.park, p.idsOf(p.parked), jsonObject(p.parked)))
		if err != nil {
			return err
		}
		p.expect(len(p.parked), int(parked))
	}
	if len(p.taken) == 0 {
		return nil
	}
	return p.deliver(ctx, p.order.deliver)
}

func (p *pass) idsOf(lines map[int64]int64) any {
	return p.dialect.array(slices.Sorted(maps.Keys(lines)))
}

// deliver runs a query whose first arguments are those of the dialect's deliver.
func (p *pass) deliver(ctx context.Context, query string, more ...any) error {
	p.deliveries = nil // the shortcut's may run again
	for _, run := range p.runs {
		run.unsettled = 0
	}
	args := append([]any{p.idsOf(p.taken), jsonObject(p.taken), milliseconds(p.lease)}, more...)
	err := sqldb.EachRow(ctx, p.q, query, args, func(rows *sql.Rows) error {
		var given receipt
		var frame []byte
		if err := rows.Scan(&given.id, &given.deliveries, &frame); err != nil {
			return err
		}
		given.run = p.runs[p.taken[given.id]]
		if given.run != nil {
			given.run.unsettled++
		}
		p.deliveries = append(p.deliveries, newDelivery(given, frame))
		return nil
	})
	p.expect(len(p.taken), len(p.deliveries))
	return err
}

// expect forgets the front if another reader has had some of it.
func (p *pass) expect(wanted, found int) {
	if found < wanted {
		p.front = front{cut: true}
		p.overtakenAt = time.Now()
		p.passedOver = false
	}
}

func jsonObject(numbers map[int64]int64) string {
	text, _ := json.Marshal(numbers) // numbers cannot fail
	return string(text)
}
