package offsets

import (
	"slices"
	"time"
)

// maxSightings bounds a History, which thins its sightings out past that.
const maxSightings = 64

// History finds how long ago a set of logs was last consumed to its end. It goes
// by where the logs ended at earlier times, so no sender's clock can mislead it.
type History[Log comparable] struct {
	sightings []sighting[Log] // oldest first
}

type sighting[Log comparable] struct {
	at   time.Time
	ends map[Log]int64
}

// CaughtUp records what is left of each log, which was measured after now. It
// returns a time by which no record that is left had arrived, or zero.
func (h *History[Log]) CaughtUp(now time.Time, left map[Log]Run) time.Time {
	ends := make(map[Log]int64, len(left))
	for log, run := range left {
		ends[log] = run.To
	}
	if len(h.sightings) == maxSightings {
		for i := range maxSightings / 2 {
			h.sightings[i] = h.sightings[2*i]
		}
		h.sightings = h.sightings[:maxSightings/2]
	}
	h.sightings = append(h.sightings, sighting[Log]{now, ends})

	for i, s := range slices.Backward(h.sightings) {
		if s.isConsumed(left) {
			h.sightings = slices.Delete(h.sightings, 0, i)
			return s.at
		}
	}
	return time.Time{}
}

func (s sighting[Log]) isConsumed(left map[Log]Run) bool {
	for log, run := range left {
		end, seen := s.ends[log]
		if run.From < run.To && (!seen || run.From < end) {
			return false
		}
	}
	return true
}
