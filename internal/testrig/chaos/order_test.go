//go:build unix

package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
)

// The order of sends is defined for one bus, so each producer has groups of its
// own, and numbers the messages of each. A message that is sent again takes a new
// place. All processes share the machine's clock, by which their records compare.

// groupsPerProducer is few, so that a group's messages wait together and are packed.
const groupsPerProducer = 4

const placeHeader = "place"

// place is where a message stands in its group.
type place struct {
	group  string
	number int
}

// note is a record's note on a place, at this moment.
func (p place) note() string { return fmt.Sprint(p.group, " ", p.number, " ", time.Now().UnixNano()) }

func parsePlace(note string) (p place, at int64) {
	_, _ = fmt.Sscan(note, &p.group, &p.number, &at)
	return p, at
}

// sendInOrder makes the calls one after another, and waits for them side by side.
func sendInOrder(b *bus.Bus, s settings, jobs <-chan job, log journal, inBackground func(func())) {
	var sent [groupsPerProducer]int
	for j := range jobs {
		group := j.number % groupsPerProducer
		sent[group]++
		at := place{fmt.Sprint(filepath.Base(s.Journal), "-", group), sent[group]}
		parts, digest := planOf(s.Seed, j.number).parcels(j.id())
		log.write(record{fact: sending, id: j.id(), digest: digest})
		ctx := context.Background()
		pending := b.SendAsync(ctx, ledgerQueue, parts[0], bus.WithID(j.id()), bus.WithGroup(at.group), bus.WithHeader(placeHeader, strconv.Itoa(at.number)))
		inBackground(func() {
			_, err := pending.Wait(ctx)
			if err == nil {
				log.write(record{fact: placed, id: j.id(), note: at.note()})
			}
			logOutcome(ctx, j.id(), err, log)
		})
	}
}

// witnessOrder records when each message starts, and when it no longer holds up its group.
func witnessOrder(log journal) bus.HandleMiddleware {
	return func(next bus.HandleFunc) bus.HandleFunc {
		return func(ctx context.Context, m *bus.Incoming) error {
			number, _ := strconv.Atoi(m.Headers[placeHeader])
			at := place{m.Group, number}
			log.write(record{fact: started, id: m.ID, note: at.note()})
			err := next(ctx, m)
			if err == nil || errors.Is(err, errFinal) {
				log.write(record{fact: ended, id: m.ID, note: at.note()})
			}
			return err
		}
	}
}

// turn is what is known of one place.
type turn struct {
	id                   string
	accepted             bool
	firstStart, firstEnd int64 // math.MaxInt64 for never
}

// turns is the checker's part for order.
type turns map[place]*turn

func (t turns) add(r record) {
	p, at := parsePlace(r.note)
	if t[p] == nil {
		t[p] = &turn{id: r.id, firstStart: math.MaxInt64, firstEnd: math.MaxInt64}
	}
	switch r.fact {
	case placed:
		t[p].accepted = true
	case started:
		t[p].firstStart = min(t[p].firstStart, at)
	case ended:
		t[p].firstEnd = min(t[p].firstEnd, at)
	}
}

// overtakers are the messages that started before an earlier one of their group,
// which the broker had accepted, had ended.
func (t turns) overtakers() (found []string) {
	places := slices.SortedFunc(maps.Keys(t), func(a, b place) int {
		return cmp.Or(cmp.Compare(a.group, b.group), cmp.Compare(a.number, b.number))
	})
	lastToEnd := map[string]*turn{}
	for _, p := range places {
		this, earlier := t[p], lastToEnd[p.group]
		if earlier != nil && this.firstStart < earlier.firstEnd {
			found = append(found, fmt.Sprintf("%s before %s in %s", this.id, earlier.id, p.group))
		}
		if this.accepted && (earlier == nil || this.firstEnd > earlier.firstEnd) {
			lastToEnd[p.group] = this
		}
	}
	return found
}

func TestCheckerOfOrder(t *testing.T) {
	// run is a handler's, from one moment to another. It has no end if that is zero.
	run := func(group string, number, from, to int) []record {
		records := []record{{fact: started, note: fmt.Sprint(group, " ", number, " ", from)}}
		if to > 0 {
			records = append(records, record{fact: ended, note: fmt.Sprint(group, " ", number, " ", to)})
		}
		return records
	}
	first := []record{{fact: placed, note: "a 1 0"}}
	for name, c := range map[string]struct {
		records [][]record
		broken  bool
	}{
		"in order":                  {records: [][]record{first, run("a", 1, 1, 2), run("a", 2, 3, 4)}},
		"repeated after a crash":    {records: [][]record{first, run("a", 1, 1, 2), run("a", 2, 3, 4), run("a", 1, 5, 6)}},
		"past another group":        {records: [][]record{first, run("b", 2, 1, 2), run("a", 1, 3, 4)}},
		"past one that was refused": {records: [][]record{run("a", 2, 1, 2), run("a", 1, 3, 4)}},
		"swapped":                   {records: [][]record{first, run("a", 2, 1, 2), run("a", 1, 3, 4)}, broken: true},
		"side by side":              {records: [][]record{first, run("a", 1, 1, 3), run("a", 2, 2, 4)}, broken: true},
		"past a retry":              {records: [][]record{first, run("a", 1, 1, 0), run("a", 3, 2, 3), run("a", 1, 4, 5)}, broken: true},
	} {
		checker := turns{}
		for _, r := range slices.Concat(c.records...) {
			checker.add(r)
		}
		if found := checker.overtakers(); (len(found) > 0) != c.broken {
			t.Errorf("%s: found %q", name, found)
		}
	}
}
