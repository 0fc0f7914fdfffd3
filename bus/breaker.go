package bus

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/claimbus/claimbus/internal/pause"
)

// BreakerConfig sets up an endpoint's circuit breaker. It counts the messages
// that meet an outage: of the store, or one that a handler reports with
// [Unavailable]. While it is open, the endpoint handles nothing; after each
// cool-down, one message is a probe. Zero values are the defaults.
type BreakerConfig struct {
	// Ratio is the share of failures above which it opens: 0.1. At 1, it never does.
	Ratio float64
	// MinCalls is how many messages it must have seen: 20.
	MinCalls int
	// Window is how far back it looks: 1 minute.
	Window time.Duration
	// CoolDown is how long it stays open: 30 seconds.
	CoolDown time.Duration
}

func (c BreakerConfig) check() error {
	return errors.Join(notNegative("Breaker.Ratio", c.Ratio), notNegative("Breaker.MinCalls", c.MinCalls),
		notNegative("Breaker.Window", c.Window), notNegative("Breaker.CoolDown", c.CoolDown))
}

type breaker struct {
	circuit *gobreaker.TwoStepCircuitBreaker[struct{}]
	poll    time.Duration
	cause   atomic.Pointer[error] // the last outage
}

// errNoVerdict ends a call that says nothing of an outage.
var errNoVerdict = errors.New("no verdict")

func newBreaker(c BreakerConfig, logger *slog.Logger) *breaker {
	ratio, minCalls := cmp.Or(c.Ratio, 0.1), cmp.Or(c.MinCalls, 20)
	window, coolDown := cmp.Or(c.Window, time.Minute), cmp.Or(c.CoolDown, 30*time.Second)
	b := &breaker{poll: max(coolDown/10, time.Millisecond)}
	b.circuit = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Interval: window, BucketPeriod: window / 6, Timeout: coolDown,
		ReadyToTrip: func(counts gobreaker.Counts) bool {
			calls := counts.TotalSuccesses + counts.TotalFailures
			return int(calls) >= minCalls && float64(counts.TotalFailures) > ratio*float64(calls)
		},
		IsExcluded: func(err error) bool { return errors.Is(err, errNoVerdict) },
		OnStateChange: func(_ string, from, to gobreaker.State) {
			if from == gobreaker.StateClosed {
				logger.Warn("claimbus: circuit breaker opened; handling is paused", "error", *b.cause.Load())
			} else if to == gobreaker.StateClosed {
				logger.Info("claimbus: circuit breaker closed")
			}
		},
	})
	return b
}

// enter waits until a message may be handled.
func (b *breaker) enter(ctx context.Context) (done func(error), err error) {
	for {
		if done, err := b.circuit.Allow(); err == nil {
			return done, nil
		}
		if err := pause.For(ctx, b.poll); err != nil {
			return nil, err
		}
	}
}

// leave reports a message's outcome: an outage, errNoVerdict or nil.
func (b *breaker) leave(done func(error), outcome error) {
	if outcome != nil && !errors.Is(outcome, errNoVerdict) {
		cause := outcome
		b.cause.Store(&cause)
	}
	done(outcome)
}

// outage returns why the breaker is not closed, or nil if it is.
func (b *breaker) outage() error {
	if b.circuit.State() == gobreaker.StateClosed {
		return nil
	}
	return *b.cause.Load()
}
