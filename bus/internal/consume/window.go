package consume

import (
	"math/bits"
	"time"
)

// lookAhead is how much work is fetched ahead: enough to hide the broker's
// round trip, and too little to keep slow jobs from idle instances.
const lookAhead = 250 * time.Millisecond

// window is how many deliveries may be unsettled. It follows the pace at which
// they are settled.
type window struct {
	size, least, most int
	aside             int // deliveries that take no place in it
	wide              int // the limit while the runner digs for a request, or zero
	settled           int
	since             time.Time
}

func (r *runner) leastWindow() int { return min(2*r.Concurrency, r.MaxPrefetch) }

// limit is the size, with room for what is set aside.
func (w *window) limit() int { return max(min(w.size+w.aside, w.most), w.wide) }

// prefetch is about the limit. It grows in steps, since each change costs a
// pushing broker a round trip.
func (w *window) prefetch() int {
	if w.wide > 0 {
		return w.wide
	}
	if w.aside <= w.least/2 {
		return w.size
	}
	return min(w.size+1<<bits.Len(uint(w.aside)), w.most)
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
