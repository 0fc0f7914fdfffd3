package marks

import (
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus/internal/wire"
)

// head follows how far a queue that keeps its order has been delivered: when a
// message arrives, all that was ready before it was sent has been delivered too.
//
// Any delivery would do as proof. The earliest since the last probe is used, so
// that one sender's wrong clock proves nothing. A message that waited before it
// was ready would hold that back, so it serves only if there is no other.
type head struct {
	mu             sync.Mutex
	earliestPrompt time.Time
	latestWaited   time.Time
}

func (h *head) passed(m wire.State) {
	if m.Sent.IsZero() || time.Until(m.Sent) > time.Second {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if waited := !m.Due.IsZero() || m.Attempt > 0 || m.Generation > 0; waited {
		if m.Sent.After(h.latestWaited) {
			h.latestWaited = m.Sent
		}
	} else if h.earliestPrompt.IsZero() || m.Sent.Before(h.earliestPrompt) {
		h.earliestPrompt = m.Sent
	}
}

// take returns the zero time if nothing has come since the last call.
func (h *head) take() time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	reached := h.earliestPrompt
	if reached.IsZero() {
		reached = h.latestWaited
	}
	h.earliestPrompt = time.Time{}
	h.latestWaited = time.Time{}
	return reached
}
