package consume

import (
	"math/bits"
	"time"

	"github.com/claimbus/claimbus/bus/internal/pack"
)

// lookAhead is how much work is fetched ahead: enough to hide the broker's
// round trip, and too little to keep slow jobs from idle instances.
const lookAhead = 250 * time.Millisecond

// window is how many messages may be unsettled. It follows the pace at which
// they are settled.
type window struct {
	size, least, most int
	aside             int // deliveries that take no place in it
	wide              int // the limit while the runner digs for a request, or zero
	perDelivery       int // messages in each of the last deliveries, which may be packs
	forPacks          int // a lower prefetch while packs come, or zero
	settled           int
	since             time.Time
}

func (r *runner) leastWindow() int { return min(2*r.Concurrency, r.MaxPrefetch) }

// limit is the size, with room for what is set aside.
func (w *window) limit() int { return max(min(w.size+w.aside, w.most), w.wide) }

// prefetch is about the limit. It grows in steps, since each change costs a
// pushing broker a round trip.
func (w *window) prefetch() int {
	if w.forPacks > 0 {
		return min(w.forPacks, w.plainPrefetch())
	}
	return w.plainPrefetch()
}

func (w *window) plainPrefetch() int {
	if w.wide > 0 {
		return w.wide
	}
	if w.aside <= w.least/2 {
		return w.size
	}
	return min(w.size+1<<bits.Len(uint(w.aside)), w.most)
}

// deliveriesFor is how many deliveries are likely to bring so many messages.
func (w *window) deliveriesFor(messages int) int {
	each := max(w.perDelivery, 1)
	return (max(messages, 0) + each - 1) / each
}

// leastPacks lets one pack travel while another is handled.
const leastPacks = 2

// fitPacks keeps the messages in hand near the limit, although a pushing broker
// counts deliveries. It reports whether the prefetch changed.
func (w *window) fitPacks(deliveries, messages int) bool {
	before, limit := w.prefetch(), w.limit()
	// Packs come and go in large steps, so with them half the limit will do,
	// unless the runner is digging.
	short := messages < limit
	if messages > deliveries && w.wide == 0 {
		short = 2*messages <= limit
	}
	switch {
	case messages > deliveries && messages > 2*limit+leastPacks*pack.MaxMembers:
		fitting := max(deliveries*limit/messages, leastPacks)
		if 2*fitting <= before {
			w.forPacks = fitting
		}
	case w.forPacks > 0 && deliveries >= w.forPacks && short: // they are small, or nearly done
		w.forPacks *= 2
		if w.forPacks >= w.most {
			w.forPacks = 0
		}
	}
	return w.prefetch() != before
}

// count records settled deliveries, and reports whether the size changed.
func (w *window) count(n int) bool {
	w.settled += n
	elapsed := time.Since(w.since)
	if w.settled < w.size && elapsed < 4*lookAhead {
		return false
	}
	wanted := uint64(w.settled) * uint64(lookAhead) / uint64(max(elapsed, time.Millisecond))
	size := min(max(1<<min(bits.Len64(wanted), 20), w.least), w.most)
	w.settled = 0
	w.since = time.Now()
	// A change costs the broker a round trip, so small ones are skipped.
	if size == w.size || size < w.size && size > w.size/4 && size > w.least {
		return false
	}
	w.size = size
	return true
}
