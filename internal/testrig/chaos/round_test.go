//go:build unix

package chaos

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/internal/pause"
)

const (
	// patience is how long a round may make no progress.
	patience = 3 * time.Minute
	// window is the most sends that a producer has under way. Their jobs fit a
	// pipe's buffer, so a frozen producer blocks nobody.
	window = 256
	// maxBacklog keeps consumers at work on recent messages.
	maxBacklog = 20_000
)

// round is the clients on one rig. It hands numbered messages to the producers
// until each has been accepted, and tallies the journals as they grow.
type round struct {
	*testing.T
	rig      *rig
	settings settings
	dir      string
	operator *bus.Bus // reaches the servers past the proxies
	started  int

	mu       sync.Mutex
	tally    *tally
	clients  []*client
	released uint64 // how many messages may be sent so far
	issued   uint64
	repeats  []job
	extra    int // messages that faults have added
	// progress counts the facts about those, by their series.
	progress map[series]map[fact]int
	held     int // the most expired blobs that a sweep had to keep
}

// declare waits for a cluster whose nodes have only just met.
func (r *round) declare(queue string, config bus.EndpointConfig) {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(time.Second) {
		err := r.operator.Endpoint(queue, config).Declare(r.Context())
		if !errors.Is(err, bus.ErrUnavailable) || time.Now().After(deadline) {
			r.must(err)
			return
		}
	}
}

// newRound declares the endpoints and starts the clients. It reads their journals every tick.
func newRound(t *testing.T, rig *rig, s settings, tick time.Duration) *round {
	s.StoreURL = rig.storeURL
	r := &round{T: t, rig: rig, settings: s, dir: t.TempDir(), progress: map[series]map[fact]int{}}
	r.tally = newTally(func(number uint64) plan { return planOf(s.Seed, number) })
	if *logs != "" {
		r.dir = filepath.Join(*logs, t.Name())
		r.must(os.MkdirAll(r.dir, 0o700))
	}
	var err error
	r.operator, err = bus.Open(t.Context(), rig.direct.busConfig())
	r.must(err)
	for _, queue := range endpoints {
		r.declare(queue, bus.EndpointConfig{Topics: []string{topic}})
	}
	r.declare(packedQueue, bus.EndpointConfig{})
	r.declare(ledgerQueue, bus.EndpointConfig{Ordered: true})
	r.plantLitter()

	var pump sync.WaitGroup
	t.Cleanup(func() {
		pump.Wait()
		for _, c := range r.clients {
			if r.kill(c); t.Failed() {
				t.Logf("%s last printed:\n%s", c.name, c.lastOutput(2<<10))
			}
			_ = c.file.Close()
		}
		_ = r.operator.Close()
	})
	pump.Go(func() {
		for pause.For(t.Context(), tick) == nil {
			r.locked(r.exchange)
		}
	})
	for _, role := range []role{producer, producer, consumer, consumer, sweeper} {
		r.start(role)
	}
	return r
}

func (r *round) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *round) locked(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

// running returns the clients that have one of the roles.
func (r *round) running(roles ...role) []*client {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.clients), func(c *client) bool { return c.leaving || !slices.Contains(roles, c.role) })
}

// exchange reads what is new in each journal, and tops up the producers.
func (r *round) exchange() {
	r.clients = slices.DeleteFunc(r.clients, func(c *client) bool {
		exited := c.hasExited() // asked first, so that the journal is then complete
		if err := c.tail.readNew(func(rec record) { r.note(c, rec) }); err != nil && !r.Failed() {
			r.Error(err)
		}
		if !exited {
			r.feed(c)
			return false
		}
		if !c.leaving {
			r.Error(c.obituary())
		}
		for _, j := range c.jobs {
			r.repeat(j)
		}
		_ = c.file.Close()
		return true
	})
}

func (r *round) note(c *client, rec record) {
	r.tally.add(rec)
	if counts := r.progress[series(jobOf(rec.id).number>>32)]; counts != nil {
		counts[rec.fact]++
	}
	switch rec.fact {
	case unknown, notSent:
		r.repeat(c.jobs[rec.id])
		fallthrough
	case accepted:
		delete(c.jobs, rec.id)
	case swept:
		held, _ := strconv.Atoi(rec.note)
		r.held = max(r.held, held)
	case measured:
		c.vitals = append(c.vitals, parseVitals(rec.note))
	}
}

// repeat sends a message again: under the same ID if it may have been sent, as a user would.
func (r *round) repeat(j job) {
	if h := r.tally.history(j.id()); h.sends > 0 && h.certainlyNotSent() {
		j.version++
	}
	j.again = true
	r.repeats = append(r.repeats, j)
}

func (r *round) feed(c *client) {
	if c.role != producer || c.leaving {
		return
	}
	var lines []byte
	// Half at most, so that both producers have work under a light load.
	for share := (int(r.released-r.issued) + len(r.repeats) + 1) / 2; share > 0 && len(c.jobs) < window; share-- {
		j := job{number: r.issued}
		if len(r.repeats) > 0 {
			j, r.repeats = r.repeats[0], r.repeats[1:]
		} else if r.tally.owed-r.tally.arrived < maxBacklog {
			r.issued++
		} else {
			break
		}
		c.jobs[j.id()] = j
		lines = fmt.Appendf(lines, jobFormat, j.number, j.version, j.again)
	}
	if len(lines) > 0 {
		_, _ = c.input.Write(lines) // if it has died, the next exchange finds that
	}
}

// release lets the producers go on until so many messages are accepted.
func (r *round) release(total int) { r.locked(func() { r.released = uint64(total) }) }

// await polls until nothing is left. It gives up if that stops falling.
func (r *round) await(every time.Duration, left func() int) bool {
	least, since := left(), time.Now()
	for least > 0 && time.Since(since) < patience && !r.Failed() {
		// A test that times out runs no cleanup, and would leave its servers running.
		if deadline, ok := r.Deadline(); ok && time.Until(deadline) < 20*time.Second {
			r.Fatal("out of time: raise -timeout")
		}
		time.Sleep(every)
		if n := left(); n < least {
			least, since = n, time.Now()
		}
	}
	return least <= 0
}

func (r *round) count(f fact) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.tally.counts[f]
}

// awaitAccepted waits for so many ordinary messages, and for those that faults have added.
func (r *round) awaitAccepted(total int) {
	total += r.extra
	if !r.await(2*time.Millisecond, func() int { return total - r.count(accepted) }) {
		r.readLetters()
		r.report(r.check(false))
		r.Fatalf("sending is stuck at %d of %d messages", r.count(accepted), total)
	}
}
