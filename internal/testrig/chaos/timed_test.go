//go:build unix

package chaos

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/faultproxy"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// These faults hurt only at a certain moment. Each sends messages of its own,
// and watches the journals for that moment.

// newQueueMessages is enough for both producers and both consumers to have some.
const newQueueMessages = 100

// add has the producers send more messages of a series.
func (r *round) add(s series, count int) {
	r.locked(func() {
		if r.progress[s] == nil {
			r.progress[s] = map[fact]int{}
		}
		for range count {
			r.repeats = append(r.repeats, job{number: s.number(uint64(r.extra))})
			r.extra++
		}
	})
}

func (r *round) countIn(s series, f fact) (n int) {
	r.locked(func() { n = r.progress[s][f] })
	return n
}

func (r *round) awaitIn(s series, f fact, count int) {
	if !r.await(2*time.Millisecond, func() int { return count - r.countIn(s, f) }) {
		r.report(r.check(false))
		r.Fatalf("series %d is stuck: %d of %d messages are %s", s, r.countIn(s, f), count, f)
	}
}

// sendToNewQueue starts sends to a queue that does not exist yet.
func (r *round) sendToNewQueue() series {
	s := firstNewQueue + series(len(r.settings.NewQueues))
	r.add(s, newQueueMessages)
	return s
}

// serve has every consumer, now and later, serve the queue of a series.
func (r *round) serve(s series) {
	r.settings.NewQueues = append(r.settings.NewQueues, s.queue())
	for _, c := range r.running(consumer) {
		_, err := fmt.Fprintln(c.input, s.queue())
		r.must(err)
	}
}

// newQueueFaults kill every node within the second that RabbitMQ takes to save a
// new queue. Only one process has made it, and the other finds it there.
func newQueueFaults(nodes []*testsvc.RabbitMQ) []fault {
	killSoon := func(dice *rand.Rand) (restart func()) {
		time.Sleep(time.Duration(300+dice.IntN(500)) * time.Millisecond)
		return killNodes(nodes)
	}
	afterQueue := func(r *round, dice *rand.Rand) func() {
		s := r.sendToNewQueue()
		r.awaitIn(s, sending, newQueueMessages)
		restart := killSoon(dice)
		return func() {
			restart()
			r.deleteIfDead(s.queue())
			r.serve(s)
		}
	}
	afterDelayQueue := func(r *round, dice *rand.Rand) func() {
		s := r.sendToNewQueue()
		r.awaitIn(s, accepted, newQueueMessages)
		r.serve(s)
		r.awaitIn(s, failed, 1) // its retry makes the delay queue
		return killSoon(dice)
	}
	return []fault{
		{"kill brokers just after a queue is made", alone, afterQueue},
		{"kill brokers just after a delay queue is made", alone, afterDelayQueue},
	}
}

// deleteIfDead does what the driver's error asks of an operator. RabbitMQ can be
// left with a queue that never answers, and only a person knows that no node is
// down. If it had confirmed a message, the checker finds that lost.
func (r *round) deleteIfDead(queue string) {
	for range 2 {
		_, err := r.operator.Transport().Ready(r.Context(), queue)
		for tries := 0; errors.Is(err, bus.ErrUnavailable) && !isSilence(err) && tries < 60; tries++ {
			time.Sleep(time.Second) // for the operator's own connection
			_, err = r.operator.Transport().Ready(r.Context(), queue)
		}
		if err == nil || errors.Is(err, bus.ErrNoRoute) {
			return
		}
	}
	err := r.operator.Transport().(transport.Remover).Remove(r.Context(), queue)
	r.Logf("deleted %s, which did not survive (%v)", queue, err)
}

func isSilence(err error) bool { return strings.Contains(err.Error(), "does not answer") }

// repeatedCuts cuts the broker and the store together, each time that one
// message's handler has begun. No process ends, so it must not count as crashing.
func repeatedCuts(proxies []*faultproxy.Proxy) fault {
	const (
		cuts   = 8                       // more than MaxCrashes, with the deliveries that are not counted
		length = 2500 * time.Millisecond // more than a store call's own tries
	)
	return fault{"cut broker and store again and again during one handler", alone, func(r *round, _ *rand.Rand) func() {
		begunBefore, handledBefore := r.countIn(lingering, begun), r.countIn(lingering, handled)
		r.add(lingering, 1)
		for i := range cuts {
			finished := func() bool { return r.countIn(lingering, handled) > handledBefore }
			begins := r.await(2*time.Millisecond, func() int {
				if finished() {
					return 0
				}
				return begunBefore + 1 - r.countIn(lingering, begun)
			})
			// On a busy machine a cut can come too late. A message that does not
			// come back is for the checker to explain.
			if !begins || finished() {
				r.Logf("the handler did not begin again after %d cuts", i)
				break
			}
			for _, p := range proxies {
				cut(p, true)
			}
			time.Sleep(length)
			begunBefore = r.countIn(lingering, begun)
			for _, p := range proxies {
				cut(p, false)
			}
		}
		return func() {}
	}}
}
