//go:build unix

package chaos

import (
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
)

const slowPoll = 250 * time.Millisecond

// finish sends what is left of total, and fails the test for any broken promise.
func (r *round) finish(total int) {
	found := r.drain(total, 0)
	if len(found) == 0 {
		found = r.replay()
	}
	r.report(found)
	r.summarize(total)
	r.locked(func() {
		if r.tally.counts[promised] == 0 || r.tally.acceptedByClose == 0 {
			r.Error("sends with no Wait were not put to the test")
		}
		if r.tally.counts[packed] == 0 || r.tally.counts[placed] == 0 {
			r.Error("packs and order were not put to the test")
		}
	})
}

// drain waits until all but the tolerated deliveries are accounted for, stops
// the clients, and checks their journals.
func (r *round) drain(total, tolerated int) findings {
	r.release(total)
	r.awaitAccepted(total)
	r.stop(r.running(producer)...)
	r.await(slowPoll, func() int {
		r.readLetters()
		return len(r.check(false)[lost]) - tolerated
	})
	// What should not have been sent may still be queued.
	if !r.await(slowPoll, r.queued) {
		r.Error("the queues do not empty")
	}
	if !r.await(slowPoll, r.litterLeft) {
		r.Error("the janitor leaves blobs that nothing needs")
	}
	r.stop(r.running(consumer, sweeper)...)
	r.readLetters()
	found := r.check(false)
	// Only now, since a journal that is still being read may lack an earlier end.
	r.locked(func() {
		if overtakers := r.tally.turns.overtakers(); len(overtakers) > 0 {
			found[outOfOrder] = overtakers
		}
	})
	return found
}

// replay shows that the dead letters are whole, by handling them after all.
func (r *round) replay() findings {
	r.settings.Mended = true
	mended := r.start(consumer)
	_, err := deadletter.Of(r.operator).Replay(r.Context(), r.operator, deadletter.Filter{}, deadletter.Options{})
	r.must(err)
	r.await(slowPoll, func() int { return len(r.check(true)[notReplayed]) })
	r.stop(mended)
	return r.check(true)
}

func (r *round) check(replayed bool) findings {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.tally.check(replayed)
}

func (r *round) readLetters() {
	for letter, err := range deadletter.Of(r.operator).List(r.Context(), deadletter.Filter{}) {
		r.must(err)
		r.locked(func() { r.tally.addLetter(letter.Letter) })
	}
}

// queued counts a queue that does not answer as one message.
func (r *round) queued() (total int) {
	for _, queue := range slices.Concat(endpoints, []string{packedQueue, ledgerQueue}, r.settings.NewQueues) {
		n, err := r.operator.Transport().Ready(r.Context(), queue)
		if total += n; err != nil {
			total++
		}
	}
	return total
}

// litter is a destination that nothing reads, so that the janitor has work.
var litter = databus.Queue("litter")

func (r *round) plantLitter() {
	for days := 1; days <= 5; days++ {
		target := databus.Target{Destination: litter, Limit: 1 << 10, Due: time.Now().AddDate(0, 0, -days)}
		parts, _ := plan{parts: 1, size: 256 << 10}.parcels("")
		_, err := r.operator.DataBus().Fit(r.Context(), &databus.Envelope{}, parts[0], target)
		r.must(err)
	}
	if r.litterLeft() == 0 {
		r.Fatal("no litter was stored")
	}
}

func (r *round) litterLeft() (n int) {
	for _, err := range r.operator.Store().List(r.Context(), layout.BlobRoot+"/"+string(litter)) {
		r.must(err)
		n++
	}
	return n
}

func (r *round) report(found findings) {
	for v, examples := range found {
		r.Errorf("%s: %d, such as %q", v, len(examples), examples[:min(len(examples), 10)])
	}
}

func (r *round) summarize(total int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var bytes uint64
	var kinds [3]int
	var giants, letters int
	for number := range uint64(total) {
		p := r.tally.planOf(number)
		bytes += uint64(p.size)
		kinds[p.kind]++
		giants += p.size / largest
	}
	for _, h := range r.tally.messages {
		for _, at := range h.at {
			if at.letter != nil {
				letters++
			}
		}
	}
	n := r.tally.counts
	r.Logf("accepted %d messages, %s: %d commands, %d events, %d batches; %d of %s; and %d more for faults",
		n[accepted]-r.extra, humanize.IBytes(bytes), kinds[command], kinds[event], kinds[batch], giants, humanize.IBytes(largest), r.extra)
	r.Logf("sends repeated: %d certainly not sent, %d of unknown outcome, %d cut short by a kill",
		n[notSent], n[unknown], n[sending]-n[accepted]-n[promised]-n[notSent]-n[unknown])
	r.Logf("sends with no Wait: %d by handlers, %d accepted by Close", n[promised], r.tally.acceptedByClose)
	r.Logf("deliveries: %d owed, %d handled with duplicates, %d planned failures, %d dead letters", r.tally.owed, n[handled], n[failed], letters)
	r.Logf("order: %d messages, in %d runs of a handler; %d producers sent packs", n[placed], n[started], n[packed])
	r.Logf("janitor: %d sweeps, which kept up to %d expired blobs that were still needed", n[swept], r.held)
}
