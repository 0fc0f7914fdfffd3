package servicebus

import (
	"maps"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
)

// locks are the messages that a transport's receivers have been given. Service
// Bus counts them as active, and Ready must not.
type locks struct {
	mu   sync.Mutex
	held map[*azservicebus.ReceivedMessage]lock
}

type lock struct {
	holder      *receiver
	from, until time.Time
}

func (l *locks) hold(r *receiver, m *azservicebus.ReceivedMessage, lockedUntil *time.Time) {
	// Either clock may be ahead, so the earlier end counts.
	now := time.Now()
	remaining := min(r.transport.lease, cloudqueue.Value(lockedUntil).Sub(now))
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held == nil {
		l.held = map[*azservicebus.ReceivedMessage]lock{}
	}
	l.held[m] = lock{holder: r, from: now, until: now.Add(remaining)}
}

func (l *locks) forget(m *azservicebus.ReceivedMessage) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.held, m)
}

func (l *locks) forgetAll(r *receiver) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.held, func(_ *azservicebus.ReceivedMessage, held lock) bool { return held.holder == r })
}

// countSince counts the locks on a queue that have lasted from start until now.
func (l *locks) countSince(queue string, start time.Time) (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, held := range l.held {
		if held.holder.queue == queue && held.from.Before(start) && time.Now().Before(held.until) {
			n++
		}
	}
	return n
}
