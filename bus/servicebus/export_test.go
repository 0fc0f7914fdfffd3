package servicebus

import "time"

// Hurry makes the transport look after itself without a pause, and never give up
// on a count. Call it before any other method.
func (t *Transport) Hurry() {
	t.timing.lookAside = 200 * time.Millisecond
	t.timing.countAfter = 0
	t.timing.countWithin = time.Minute
}

// KeepIdleSendersFor sets how long an unused sender is kept.
func (t *Transport) KeepIdleSendersFor(d time.Duration) { t.timing.idleSender = d }

// Senders counts the links that the transport holds for sending.
func (t *Transport) Senders() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.senders)
}
