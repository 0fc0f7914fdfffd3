// Package hourly remembers what a service has said, until the hour ends. It is
// for answers that only cost a call to get again, so it also forgets them all
// when there are too many: memory must not grow with a process's destinations.
package hourly

import (
	"sync"
	"time"
)

// MaxEntries is the most that a Map holds.
const MaxEntries = 10_000

// Map is safe for concurrent use. The zero Map is empty.
type Map[K comparable, V any] struct {
	mu      sync.Mutex
	hour    int64
	entries map[K]V
}

// Get returns what was set in this hour.
func (m *Map[K, V]) Get(key K) (value V, found bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expire()
	value, found = m.entries[key]
	return value, found
}

// Has reports whether the key was set in this hour.
func (m *Map[K, V]) Has(key K) bool {
	_, found := m.Get(key)
	return found
}

// Set remembers a value.
func (m *Map[K, V]) Set(key K, value V) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expire()
	if m.entries == nil || len(m.entries) == MaxEntries {
		m.entries = map[K]V{}
	}
	m.entries[key] = value
}

// Delete forgets a key.
func (m *Map[K, V]) Delete(key K) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.entries, key)
}

func (m *Map[K, V]) expire() {
	if hour := time.Now().Unix() / 3600; hour != m.hour {
		m.hour = hour
		m.entries = nil
	}
}
