//go:build unix

package chaos

import (
	"bufio"
	"bytes"
	"maps"
	"slices"
	"testing"

	"github.com/claimbus/claimbus/internal/ledger"
)

func TestChecker(t *testing.T) {
	const id = "1v0"
	var (
		send, yes  = record{fact: sending, id: id, digest: 7}, record{fact: accepted, id: id}
		maybe, no  = record{fact: unknown, id: id}, record{fact: notSent, id: id}
		atOrders   = record{fact: handled, id: id, endpoint: orders, attempt: 1, digest: 7}
		atAudit    = record{fact: handled, id: id, endpoint: audit, attempt: 1, digest: 7}
		changed    = record{fact: handled, id: id, endpoint: orders, attempt: 1, digest: 8}
		secondTry  = record{fact: handled, id: id, endpoint: orders, attempt: 2, digest: 7}
		failure    = record{fact: failed, id: id, endpoint: orders, attempt: 1, digest: 7}
		forward    = record{fact: promised, id: id}
		surprising = record{fact: strange, id: id}
	)
	for name, c := range map[string]struct {
		plan     plan
		records  []record
		letter   string // its reason
		replayed bool
		want     violation
	}{
		"handled twice":            {records: []record{send, yes, atOrders, atOrders}},
		"killed while sending":     {records: []record{send, atOrders}},
		"unknown, and absent":      {records: []record{send, maybe}},
		"unknown, then refused":    {records: []record{send, maybe, send, no, atOrders}},
		"dead as planned":          {plan: plan{fate: failsPermanently}, records: []record{send, yes, failure}, letter: "permanent"},
		"forwarded twice":          {plan: plan{queue: audit}, records: []record{send, forward, send, forward, atAudit}},
		"a handler's send is lost": {plan: plan{queue: audit}, records: []record{send, forward}, want: lost},
		"lost with a new queue":    {plan: plan{queue: "new"}, records: []record{send, yes}, want: lost},
		"astray from a new queue":  {plan: plan{queue: "new"}, records: []record{send, atOrders}, want: misrouted},
		"lost":                     {records: []record{send, yes}, want: lost},
		"lost to one subscriber":   {plan: plan{kind: event}, records: []record{send, yes, atOrders}, want: lost},
		"lost on retry":            {plan: plan{fate: failsOnce}, records: []record{send, yes, failure}, want: lost},
		"a duplicate is altered":   {records: []record{send, yes, atOrders, changed}, want: altered},
		"invented":                 {records: []record{atOrders}, want: neverSent},
		"refused, yet handled":     {records: []record{send, no, atOrders}, want: refusedYetSent},
		"a command went astray":    {records: []record{send, yes, atOrders, atAudit}, want: misrouted},
		"dead of an outage":        {records: []record{send, yes}, letter: "unavailable", want: needlessLetter},
		"dead for another reason":  {plan: plan{fate: failsAlways}, records: []record{send, yes}, letter: "crashing", want: needlessLetter},
		"dead of a single failure": {plan: plan{fate: failsOnce}, records: []record{send, yes}, letter: "attempts-exhausted", want: needlessLetter},
		"dead of four duplicates":  {plan: plan{fate: failsOnce}, records: []record{send, yes, failure, failure, failure, failure}, letter: "attempts-exhausted"},
		"dead of three duplicates": {plan: plan{fate: failsOnce}, records: []record{send, yes, failure, failure, failure}, letter: "attempts-exhausted", want: needlessLetter},
		"an outage cost a try":     {records: []record{send, yes, secondTry}, want: spentAttempt},
		"an unexplained error":     {records: []record{send, surprising, no}, want: strangeError},
		"lost on replay":           {plan: plan{fate: failsPermanently}, records: []record{send, yes}, letter: "permanent", replayed: true, want: notReplayed},
	} {
		t.Run(name, func(t *testing.T) {
			tally := newTally(func(uint64) plan { return c.plan })
			for _, r := range slices.Backward(c.records) { // the order must not matter
				tally.add(r)
			}
			if c.letter != "" {
				tally.addLetter(ledger.Letter{ID: id, Queue: orders, State: ledger.Dead, Reason: c.letter, Error: errPlanned.Error()})
			}
			var want []violation
			if c.want != "" {
				want = append(want, c.want)
			}
			if got := slices.Collect(maps.Keys(tally.check(c.replayed))); !slices.Equal(got, want) {
				t.Errorf("found %q, want %q", got, want)
			}
		})
	}
}

func TestHalfWrittenRecordWaitsForItsEnd(t *testing.T) {
	var file bytes.Buffer
	var got []record
	journal := tail{lines: bufio.NewReader(&file)}
	for i, piece := range []string{"handled\t1v0\tord", "ers\t2\tff\t\n"} {
		file.WriteString(piece)
		if err := journal.readNew(func(r record) { got = append(got, r) }); err != nil || len(got) != i {
			t.Fatalf("after %q: %v, %v", piece, got, err)
		}
	}
	if want := (record{fact: handled, id: "1v0", endpoint: orders, attempt: 2, digest: 255}); got[0] != want {
		t.Errorf("read %v, want %v", got[0], want)
	}
}

func TestSoakTellsALeakFromABurst(t *testing.T) {
	for name, c := range map[string]struct {
		sample func(i int) vitals
		leaks  bool
	}{
		"warm-up":     {func(i int) vitals { return vitals{min(i, 10) << 20, min(i, 10) * 9, min(i, 10) * 9} }, false},
		"bursts":      {func(i int) vitals { return vitals{2<<20 + i%10/9<<26, 40 + i%10/9*200, 12} }, false},
		"heap":        {func(i int) vitals { return vitals{2<<20 + i<<14, 40, 12} }, true},
		"goroutines":  {func(i int) vitals { return vitals{2 << 20, 40 + i/3, 12} }, true},
		"descriptors": {func(i int) vitals { return vitals{2 << 20, 40, 12 + i/3} }, true},
	} {
		var samples []vitals
		for i := range soakSamples {
			samples = append(samples, c.sample(i))
		}
		if early, late := settled(samples); late.grewFrom(early) != c.leaks {
			t.Errorf("%s: from %v to %v, want leaks = %t", name, early, late, c.leaks)
		}
	}
}
