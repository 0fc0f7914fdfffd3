package queuetable

import (
	"context"
	"database/sql"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"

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

	runs    map[int64]*run  // by line
	taken   map[int64]int64 // each message's line, or zero, by its ID
	parked  map[int64]int64 // the same, for those that have to wait
	blocked map[int64]bool  // the lines that have a row, and messages ahead of the front's
	emptied []int64         // lines

	deliveries []*transport.Delivery
	more       bool // whether the front may have more to sort
}

func newPass(r *Reader, q sqldb.Querier, limit int) *pass {
	return &pass{
		Table: r.table, q: q, queue: r.queue, room: limit,
		runs: map[int64]*run{}, taken: map[int64]int64{}, parked: map[int64]int64{}, blocked: map[int64]bool{},
	}
}

// run looks at toSort messages of the front, or at as many as there is room for.
func (p *pass) run(ctx context.Context, toSort int) error {
	if _, err := p.q.ExecContext(ctx, p.order.takeTurn, p.prefix+p.queue, milliseconds(p.lease)); err != nil {
		return err
	}
	if err := p.takeFromLines(ctx); err != nil {
		return err
	}
	if err := p.takeFromFront(ctx, max(toSort, p.room)); err != nil {
		return err
	}
	if err := p.writeLines(ctx); err != nil {
		return err
	}
	return p.writeMessages(ctx)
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
	var ids, lines []int64
	err := sqldb.EachRow(ctx, p.q, p.order.front, []any{p.queue, limit}, func(rows *sql.Rows) error {
		var id int64
		var frame sql.RawBytes
		err := rows.Scan(&id, &frame)
		ids = append(ids, id)
		lines = append(lines, lineOf(p.queue, frame))
		return err
	})
	if err != nil || len(ids) == 0 {
		return err
	}
	p.more = len(ids) == limit
	existing, err := sqldb.Column[int64](ctx, p.q, p.order.existing, p.queue, p.dialect.array(lines))
	if err != nil {
		return err
	}
	for _, line := range existing {
		p.blocked[line] = !slices.Contains(p.emptied, line)
	}
	lengths := map[int64]int{}
	for i := 0; i < len(ids) && p.room > 0; i++ {
		id, line := ids[i], lines[i]
		if line != 0 && (p.blocked[line] || lengths[line] == maxRun) {
			p.parked[id] = line
			continue
		}
		lengths[line]++
		p.take(id, line)
	}
	return nil
}

func (p *pass) writeLines(ctx context.Context) error {
	unused := slices.DeleteFunc(p.emptied, func(line int64) bool { return p.runs[line] != nil })
	if len(unused) > 0 {
		if _, err := p.q.ExecContext(ctx, p.order.dropLines, p.queue, p.dialect.array(unused)); err != nil {
			return err
		}
	}
	if len(p.runs) == 0 {
		return nil
	}
	holders := map[int64]int64{}
	for line, run := range p.runs {
		holders[line] = run.holder
	}
	_, err := p.q.ExecContext(ctx, p.order.lock, p.queue, jsonObject(holders), milliseconds(p.lease))
	return err
}

func (p *pass) writeMessages(ctx context.Context) error {
	idsOf := func(lines map[int64]int64) any { return p.dialect.array(slices.Sorted(maps.Keys(lines))) }
	if len(p.parked) > 0 {
		if _, err := p.q.ExecContext(ctx, p.order.park, idsOf(p.parked), jsonObject(p.parked)); err != nil {
			return err
		}
	}
	if len(p.taken) == 0 {
		return nil
	}
	args := []any{idsOf(p.taken), jsonObject(p.taken), milliseconds(p.lease)}
	return sqldb.EachRow(ctx, p.q, p.order.deliver, args, func(rows *sql.Rows) error {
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
}

func jsonObject(numbers map[int64]int64) string {
	text, _ := json.Marshal(numbers) // numbers cannot fail
	return string(text)
}
