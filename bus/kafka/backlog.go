package kafka

import (
	"cmp"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// longestRun is the most of one group that are out at once. A partition that
	// moves waits for them, and they run one after another.
	longestRun = 16
	// entryOverhead is about what a fetched record takes besides its own bytes.
	entryOverhead = 384
)

// entry is a record that was fetched and is not finished. It is a delivery's receipt.
type entry struct {
	partition *partition
	record    *kgo.Record // nil once it is finished
	offset    int64
	due       time.Time // zero unless it is delayed
	size      int
	line      *line
	out       bool // delivered, and not settled
	delivered int  // times, by this receiver
}

// line is the entries of one group, or all that have none.
type line struct {
	group   string
	waiting []*entry // by offset
	out     int
	run     []*entry // of a group: taken, and not yet passed on to the window
	hasTurn bool
}

// backlog is the entries of one partition that wait to be delivered. A group's go
// in order, and only while none from an earlier take is out.
type backlog struct {
	lines map[string]*line
	turns []*line // that have something to give
	bytes int
}

func (b *backlog) add(e *entry, group string) {
	if b.lines == nil {
		b.lines = map[string]*line{}
	}
	e.line = b.lines[group]
	if e.line == nil {
		e.line = &line{group: group}
		b.lines[group] = e.line
	}
	e.line.waiting = append(e.line.waiting, e)
	b.bytes += e.size
	b.offer(e.line)
}

func (b *backlog) offer(l *line) {
	if !l.hasTurn && len(l.waiting) > 0 && (l.group == "" || l.out == 0) {
		l.hasTurn = true
		b.turns = append(b.turns, l)
	}
}

// take appends entries to taken until that has limit, or the next is not allowed.
func (b *backlog) take(taken []*entry, limit int, allowed func(*entry) bool) []*entry {
	for len(b.turns) > 0 && len(taken) < limit {
		l := b.turns[0]
		most := min(len(l.waiting), limit-len(taken))
		if l.group != "" {
			most = min(most, longestRun)
		}
		n := 0
		for n < most && allowed(l.waiting[n]) {
			l.waiting[n].out = true
			b.bytes -= l.waiting[n].size
			n++
		}
		if n == 0 {
			break
		}
		taken = append(taken, l.waiting[:n]...)
		clear(l.waiting[:n])
		l.waiting = l.waiting[n:]
		l.out += n
		l.hasTurn = false
		b.turns = b.turns[1:]
		b.offer(l)
	}
	return taken
}

// settle ends an entry's delivery, and puts it back in its place if it is to come again.
func (b *backlog) settle(e *entry, again bool) {
	l := e.line
	e.out = false
	l.out--
	if again {
		at, _ := slices.BinarySearchFunc(l.waiting, e, func(a, b *entry) int { return cmp.Compare(a.offset, b.offset) })
		l.waiting = slices.Insert(l.waiting, at, e)
		b.bytes += e.size
	}
	if l.out == 0 && len(l.waiting) == 0 {
		delete(b.lines, l.group)
	}
	b.offer(l)
}

// below counts the entries that wait under an offset, and gives the lowest of all, or that offset.
func (b *backlog) below(offset int64) (count, lowest int64) {
	lowest = offset
	for _, l := range b.lines {
		for _, e := range l.waiting {
			if e.offset < offset {
				count++
				lowest = min(lowest, e.offset)
			}
		}
	}
	return count, lowest
}
