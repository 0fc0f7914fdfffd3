//go:build unix

package chaos

import (
	"fmt"
	"slices"
	"strings"

	"github.com/claimbus/claimbus/internal/ledger"
)

// violation is a kind of broken promise.
type violation string

const (
	lost           violation = "accepted, but neither handled nor a dead letter"
	altered        violation = "handled with other content than was sent"
	neverSent      violation = "arrived, but was never sent"
	refusedYetSent violation = "arrived, but was reported as certainly not sent"
	misrouted      violation = "arrived at an endpoint that it was not meant for"
	needlessLetter violation = "a dead letter that no handler caused"
	spentAttempt   violation = "lost an attempt that no handler failed"
	strangeError   violation = "an error that no fault explains"
	notReplayed    violation = "a dead letter that a replay did not bring back"
	outOfOrder     violation = "started before an earlier message of its group had ended"
)

// findings has examples of each violation.
type findings map[violation][]string

// tally is the checker. It takes the journals' records in any order.
type tally struct {
	planOf   func(number uint64) plan
	messages map[string]*history // by ID
	counts   map[fact]int
	turns    turns
	strange  []string
	owed     int // deliveries of accepted messages
	arrived  int // deliveries, without repeats

	acceptedByClose int
}

// history is all that is known of one ID.
type history struct {
	sends, refusals int
	accepted        bool
	digest          uint64
	at              [2]arrivals // at its own queue, and at any other
}

type arrivals struct {
	digests  []uint64 // the different ones
	handled  bool
	attempt  int // the highest
	failures int
	letter   *ledger.Letter
}

func newTally(planOf func(uint64) plan) *tally {
	return &tally{planOf: planOf, messages: map[string]*history{}, counts: map[fact]int{}, turns: turns{}}
}

func (t *tally) history(id string) *history {
	if t.messages[id] == nil {
		t.messages[strings.Clone(id)] = &history{}
	}
	return t.messages[id]
}

func (t *tally) plan(id string) plan { return t.planOf(jobOf(id).number) }

func (t *tally) arrivals(id, endpoint string) *arrivals {
	if endpoint == t.plan(id).target() {
		return &t.history(id).at[0]
	}
	return &t.history(id).at[1]
}

func (t *tally) add(r record) {
	t.counts[r.fact]++
	switch r.fact {
	case sending:
		h := t.history(r.id)
		h.sends++
		h.digest = r.digest
	case accepted, promised:
		h := t.history(r.id)
		if !h.accepted { // a handler that runs twice promises twice
			t.owed += len(t.plan(r.id).endpoints())
		}
		h.accepted = true
		if r.note == byClose {
			t.acceptedByClose++
		}
	case notSent:
		t.history(r.id).refusals++
	case handled, failed:
		at := t.arrivals(r.id, r.endpoint)
		if len(at.digests) == 0 {
			t.arrived++
		}
		if !slices.Contains(at.digests, r.digest) {
			at.digests = append(at.digests, r.digest)
		}
		at.attempt = max(at.attempt, r.attempt)
		if r.fact == handled {
			at.handled = true
		} else {
			at.failures++
		}
	case placed, started, ended:
		t.turns.add(r)
	case strange:
		t.strange = append(t.strange, r.id+": "+r.note)
	}
}

func (t *tally) addLetter(letter ledger.Letter) {
	t.arrivals(letter.ID, letter.Queue).letter = &letter
}

func (h *history) certainlyNotSent() bool { return h.refusals == h.sends }

// check compares what was sent with what arrived. Once replayed is set, dead
// letters must have been handled too.
func (t *tally) check(replayed bool) findings {
	found := findings{}
	if len(t.strange) > 0 {
		found[strangeError] = t.strange
	}
	for id, h := range t.messages {
		p := t.plan(id)
		for i, at := range h.at {
			for _, v := range h.violations(p, at, i < len(p.endpoints()), replayed) {
				example := id + " at " + [...]string{p.target(), "another queue"}[i]
				if at.letter != nil {
					example += fmt.Sprintf(" (%s: %s)", at.letter.Reason, at.letter.Error)
				}
				found[v] = append(found[v], example)
			}
		}
	}
	return found
}

func (h *history) violations(p plan, at arrivals, meant, replayed bool) (found []violation) {
	flag := func(v violation, broken bool) {
		if broken {
			found = append(found, v)
		}
	}
	dead := at.letter != nil
	arrived := dead || len(at.digests) > 0
	flag(lost, meant && h.accepted && !at.handled && !dead)
	flag(altered, h.sends > 0 && slices.ContainsFunc(at.digests, func(d uint64) bool { return d != h.digest }))
	flag(neverSent, arrived && h.sends == 0)
	flag(refusedYetSent, arrived && h.sends > 0 && h.certainlyNotSent())
	flag(misrouted, arrived && !meant)
	flag(needlessLetter, dead && !deserved(p.fate, at))
	flag(spentAttempt, p.fate == succeeds && at.attempt > 1)
	flag(notReplayed, replayed && dead && !at.handled)
	return found
}

func deserved(f fate, at arrivals) bool {
	// Each duplicate fails its own first attempt, and they share one limit.
	if f == failsOnce && at.failures >= maxAttempts {
		f = failsAlways
	}
	letter := at.letter
	reason := map[fate]string{failsAlways: "attempts-exhausted", failsPermanently: "permanent"}[f]
	return f.doomed() && letter.Reason == reason && letter.State == ledger.Dead && strings.Contains(letter.Error, errPlanned.Error())
}
