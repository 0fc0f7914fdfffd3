package delivery

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/claimbus/claimbus/internal/pause"
)

// BreakerConfig is bus.BreakerConfig, which explains the fields.
type BreakerConfig struct {
	Ratio    float64
	MinCalls int
	Window   time.Duration
	CoolDown time.Duration
}

const (
	// firstsPerRetry is how many first attempts a slowed intake makes for each
	// retry. By default that is four a second: enough to get past 10,000 bad
	// messages within an hour.
	firstsPerRetry = 6
	// An open breaker lets twice as much through after each hour, up to
	// maxDoublings times, so that any number of bad messages comes to an end.
	doubleEvery  = time.Hour
	maxDoublings = 6
	// longestHold is the most that one retry is put off by at a time.
	longestHold = 5 * time.Minute
	// forgetAfter closes a breaker that has had nothing to hold back.
	forgetAfter = 2 * longestHold
)

// Breaker keeps a fault that hits many messages from using up their attempts.
//
// It cannot tell a broken dependency from a run of bad messages, so it never
// stops anything. It opens when too many distinct messages fail, and then lets
// only a few retries through in each cool-down; the others go back to the queue
// for later. First attempts go on at full speed, unless MinCalls of them have
// failed with no success between.
type Breaker struct {
	config BreakerConfig
	logger *slog.Logger

	mu               sync.Mutex
	current, earlier tally     // two halves of the window; while open, this cool-down
	since            time.Time // when current began
	opened           time.Time // zero while closed
	lastTrouble      time.Time
	streak           int // first attempts that failed since the last success
	cause            error
	retries, firsts  int // let through in this cool-down
}

// tally counts distinct messages.
type tally struct {
	succeeded int
	failed    map[uint64]struct{} // hashes of IDs
}

// NewBreaker returns a closed breaker.
func NewBreaker(c BreakerConfig, logger *slog.Logger) *Breaker {
	c.Ratio = cmp.Or(c.Ratio, 0.1)
	c.MinCalls = cmp.Or(c.MinCalls, 20)
	c.Window = cmp.Or(c.Window, time.Minute)
	c.CoolDown = cmp.Or(c.CoolDown, 30*time.Second)
	return &Breaker{config: c, logger: logger, since: time.Now()}
}

// Succeeded counts a message that was handled. A retry that works has wasted no
// attempt, so it leaves its place in the allowance to another.
func (b *Breaker) Succeeded(retry bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance()
	b.current.succeeded++
	if retry {
		b.retries = max(b.retries-1, 0)
	}
	b.streak = 0
}

// Failed counts a failed attempt. A message that waits, as for an outage, can
// come back hundreds of times, so only its first failure counts.
func (b *Breaker) Failed(id string, retry, waits bool, cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.advance()
	b.lastTrouble = now
	b.cause = cause
	if retry && waits {
		return
	}
	if !retry {
		b.streak++
	}
	hash := xxh3.HashString(id)
	if b.current.failed == nil {
		b.current.failed = map[uint64]struct{}{}
	}
	b.current.failed[hash] = struct{}{}
	delete(b.earlier.failed, hash)

	failed := len(b.current.failed) + len(b.earlier.failed)
	seen := failed + b.current.succeeded + b.earlier.succeeded
	tripped := seen >= b.config.MinCalls && b.tooMany(failed, seen) || b.slowed()
	if tripped && !b.isOpen() {
		b.opened = now
		b.restart(now)
		b.logger.Warn("claimbus: circuit breaker opened; retries are slowed", "error", cause)
	}
}

func (b *Breaker) tooMany(failed, seen int) bool {
	return float64(failed) > b.config.Ratio*float64(seen)
}

func (b *Breaker) isOpen() bool { return !b.opened.IsZero() }

func (b *Breaker) slowed() bool { return b.streak >= b.config.MinCalls && b.config.Ratio < 1 }

// advance moves the window or the cool-down on to the present, which it returns.
func (b *Breaker) advance() time.Time {
	now := time.Now()
	age := now.Sub(b.since)
	switch {
	case b.isOpen() && age >= b.config.CoolDown:
		b.judge(now)
		b.restart(now)
	case !b.isOpen() && age >= b.config.Window:
		b.streak = 0
		b.restart(now)
	case !b.isOpen() && age >= b.config.Window/2:
		b.earlier = b.current
		b.current = tally{}
		b.since = now
	}
	return now
}

// judge closes the breaker if the cool-down that has ended went well.
func (b *Breaker) judge(now time.Time) {
	failed := len(b.current.failed)
	recovered := b.current.succeeded > 0 && !b.tooMany(failed, failed+b.current.succeeded) && !b.slowed()
	if recovered || now.Sub(b.lastTrouble) > forgetAfter {
		b.opened = time.Time{}
		b.streak = 0
		b.logger.Info("claimbus: circuit breaker closed")
	}
}

func (b *Breaker) restart(now time.Time) {
	b.current = tally{}
	b.earlier = tally{}
	b.retries = 0
	b.firsts = 0
	b.since = now
}

// allows reports whether one more fits a cool-down's allowance, after used.
func (b *Breaker) allows(used int, now time.Time) bool {
	doublings := min(now.Sub(b.opened)/doubleEvery, maxDoublings)
	return used>>doublings < b.config.MinCalls
}

// HoldRetry returns how long a retry is to be put off, or zero if it may run.
func (b *Breaker) HoldRetry() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.advance()
	if !b.isOpen() {
		return 0
	}
	if b.allows(b.retries, now) {
		b.retries++
		return 0
	}
	b.lastTrouble = now
	// The longer it has been open, the less often the same retries go round.
	wait := min(max(now.Sub(b.opened), b.config.CoolDown/15), longestHold)
	return wait - rand.N(wait/4+1)
}

// AwaitTurn waits until a first attempt may run.
func (b *Breaker) AwaitTurn(ctx context.Context) error {
	for !b.takeTurn() {
		if err := pause.For(ctx, min(max(b.config.CoolDown/30, time.Millisecond), time.Second)); err != nil {
			return err
		}
	}
	return nil
}

func (b *Breaker) takeTurn() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.slowed() {
		return true
	}
	now := b.advance()
	if b.slowed() && !b.allows(b.firsts/firstsPerRetry, now) {
		return false
	}
	b.firsts++
	return true
}

// Open reports whether retries are being held back.
func (b *Breaker) Open() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance()
	return b.isOpen()
}

// Problem is not nil while nearly all messages fail.
func (b *Breaker) Problem() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.advance()
	if !b.slowed() {
		return nil
	}
	return fmt.Errorf("its circuit breaker is open, after %d failures in a row: %w", b.streak, b.cause)
}
