package stagingtest

import (
	"maps"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/claimbus/claimbus/bus/transport"
)

// Accepted is how far a broker has got with each group.
type Accepted struct {
	mu     sync.Mutex
	counts map[string]int
}

// Record declares a queue, and fails the test if the broker accepts a message
// ahead of an earlier one. IDs are a group, "-" and a number that starts at zero.
// If refuse is set, it picks each ID's error.
func (b *Broker) Record(t testing.TB, queue string, refuse func(id string) error) *Accepted {
	Must(t, b.Declare(t.Context(), queue, nil))
	a := &Accepted{counts: map[string]int{}}
	b.Refuse(func(_ transport.Address, m *transport.Outgoing) error {
		if refuse != nil {
			if err := refuse(m.ID); err != nil {
				return err
			}
		}
		group, number, _ := strings.Cut(m.ID, "-")
		n, _ := strconv.Atoi(number)
		a.mu.Lock()
		defer a.mu.Unlock()
		if n > a.counts[group] {
			t.Errorf("%s came before number %d", m.ID, a.counts[group])
		}
		a.counts[group] = max(a.counts[group], n+1)
		return nil
	})
	return a
}

// Counts returns the number of each group's messages, without repeats.
func (a *Accepted) Counts() map[string]int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return maps.Clone(a.counts)
}

// Expect waits until the counts are these.
func (a *Accepted) Expect(t testing.TB, want map[string]int) {
	t.Helper()
	Eventually(t, "the broker has the groups", func() bool { return t.Failed() || maps.Equal(a.Counts(), want) })
}
