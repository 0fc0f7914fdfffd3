package ledger

import (
	"sync"
	"time"

	"github.com/claimbus/claimbus/databus"
)

// maxRecent bounds the memory of a process that sends to ever new destinations.
const maxRecent = 10_000

// recent is the keys that were seen in the store in this hour. Forgetting one
// only costs a store call.
type recent struct {
	mu   sync.Mutex
	hour databus.Hour
	keys map[string]bool
}

func (r *recent) has(key string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expire()
	return r.keys[key]
}

func (r *recent) add(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.expire()
	r.keys[key] = true
}

func (r *recent) remove(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.keys, key)
}

func (r *recent) expire() {
	if now := databus.HourOf(time.Now()); now != r.hour || len(r.keys) > maxRecent {
		r.hour, r.keys = now, map[string]bool{}
	}
}
