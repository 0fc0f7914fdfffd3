package kafka

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/claimbus/claimbus/bus/internal/offsets"
)

const (
	// A partition is not fetched while it has this much waiting. An ordered one
	// may have more, so that other groups get past one that is stuck.
	fullBytes        = 2 << 20
	fullOrderedBytes = 16 << 20

	// A commit claims from leastAhead to mostAhead records that have not been
	// delivered yet, as the pace demands. After a crash they count as redelivered.
	leastAhead = 64
	mostAhead  = 1 << 16
)

// partition is a log while one receiver owns it. Its receiver's mu guards it.
type partition struct {
	log     logID
	delay   time.Duration
	ordered bool
	window  *offsets.Window
	backlog backlog
	out     int  // deliveries that are not settled
	paused  bool // so the client does not fetch it
	leaving bool // so it delivers no more
	lost    chan struct{}
	isLost  bool
	gone    bool // so nothing more is committed

	// Only a record that a stored commit has claimed is delivered.
	delivered int64 // the offset after the highest that was
	wanted    int64 // the same, with one that waits for a claim
	claiming  int64 // by the last commit that was tried
	claimed   int64 // by the last that was stored
	ahead     int64
	pace      int64 // deliveries since the last commit
	changed   bool  // since the last commit
	saved     int64 // the position in the registry

	young, old []*entry // see age
}

func newPartition(log logID, progress offsets.Progress, ordered bool) *partition {
	from := progress.Lowest()
	return &partition{
		log: log, delay: delayOf(log), ordered: ordered && delayOf(log) == 0, window: offsets.Resume(progress),
		lost: make(chan struct{}), delivered: from, wanted: from, ahead: leastAhead, changed: true, saved: -1,
	}
}

// add takes in fetched records.
func (p *partition) add(records []*kgo.Record) {
	for _, record := range records {
		unfinished := p.window.Add(record.Offset)
		if record.Attrs.IsControl() { // the end of a transaction
			p.window.Finish(record.Offset)
			unfinished = false
		}
		if !unfinished {
			p.changed = true
			continue
		}
		e := &entry{partition: p, record: record, offset: record.Offset, size: entryOverhead + len(record.Key) + len(record.Value)}
		for _, header := range record.Headers {
			e.size += len(header.Key) + len(header.Value)
		}
		if p.delay > 0 {
			e.due = record.Timestamp.Add(p.delay)
		}
		group := ""
		if p.ordered {
			group = groupOf(record)
		}
		p.backlog.add(e, group)
		p.young = append(p.young, e)
	}
}

// take is as [backlog.take]. If a record is not due yet, it says when.
func (p *partition) take(taken []*entry, limit int, now time.Time) (_ []*entry, due time.Time) {
	if p.leaving {
		return taken, due
	}
	taken = p.backlog.take(taken, limit, func(e *entry) bool {
		if e.due.After(now) {
			due = e.due
			return false
		}
		p.wanted = max(p.wanted, e.offset+1)
		if e.offset >= p.claimed {
			return false
		}
		p.delivered = max(p.delivered, e.offset+1)
		p.out++
		p.pace++
		e.delivered++
		if e.line.group != "" {
			e.line.run = append(e.line.run, e)
		}
		return true
	})
	return taken, due
}

// deliveries is as in [transport.Delivery], for an entry that was just taken.
func (p *partition) deliveries(e *entry) int {
	earlier, exact := p.window.Earlier(e.offset)
	if !exact {
		return 0
	}
	return earlier + e.delivered
}

func (p *partition) settle(e *entry, again bool) {
	p.out--
	p.backlog.settle(e, again)
	if !again {
		e.record = nil
	}
	l := e.line
	if l.group == "" {
		p.finishIfAcknowledged(e)
	}
	// A group's acknowledgements may overtake each other. A commit in between would
	// have the next owner repeat an earlier message, and not the later one.
	for len(l.run) > 0 && !l.run[0].out {
		p.finishIfAcknowledged(l.run[0])
		l.run = l.run[1:]
	}
}

func (p *partition) finishIfAcknowledged(e *entry) {
	if e.record == nil {
		p.window.Finish(e.offset)
		p.changed = true
	}
}

// needsClaim reports whether half of what was claimed ahead is used up.
func (p *partition) needsClaim() bool { return !p.leaving && p.wanted+p.ahead/2 > p.claimed }

// claim returns the progress for the next commit. The last claims only what was delivered.
func (p *partition) claim() offsets.Progress {
	p.changed = false
	if p.leaving {
		return p.window.Progress(p.delivered)
	}
	p.ahead = min(max(4*p.pace, p.ahead/2, leastAhead), mostAhead)
	p.pace = 0
	p.claiming = max(p.claiming, p.wanted+p.ahead)
	return p.window.Progress(p.claiming)
}

func (p *partition) fullAt() int {
	if p.ordered {
		return fullOrderedBytes
	}
	return fullBytes
}

// isFull reports whether fetching more would only fill memory.
func (p *partition) isFull() bool {
	return p.backlog.bytes >= p.fullAt() || p.backlog.bytes >= fullBytes && len(p.backlog.turns) > 0
}

// hasRoom reports whether a paused partition is to be fetched again.
func (p *partition) hasRoom() bool {
	return p.backlog.bytes < fullBytes/2 || p.backlog.bytes < p.fullAt()/2 && len(p.backlog.turns) == 0
}

// age detaches the records that were already here at its last call. Otherwise
// each slow message would keep a whole fetch in memory.
func (p *partition) age() {
	for _, e := range p.old {
		if e.record != nil {
			e.record = detached(e.record)
		}
	}
	p.old = p.young
	p.young = nil
}

// lose tells the handlers of its deliveries to stop.
func (p *partition) lose() {
	p.leaving = true
	if !p.isLost {
		p.isLost = true
		close(p.lost)
	}
}
