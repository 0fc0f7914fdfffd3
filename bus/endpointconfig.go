package bus

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/claimbus/claimbus/bus/internal/policy"
)

// EndpointConfig sets up an [Endpoint]. Zero values are safe defaults.
type EndpointConfig struct {
	// Concurrency is how many handlers run at once. The default is 8.
	Concurrency int
	// Topics are subscribed to, into the endpoint's queue.
	Topics []string
	// Ordered handles the messages of each group one at a time, in the order of
	// their sends; see [WithGroup]. A message that fails, or is not due yet, holds
	// up its group until it succeeds or is a dead letter. A FIFO queue implies it.
	// Every instance of the endpoint must have the same setting.
	Ordered bool
	// DropEvents names the types of event that this endpoint does not want. Any
	// other event with no handler is archived, where it can be replayed.
	DropEvents []string
	// DropUnknownEvents drops every event that has no handler, which costs no
	// store call. Renaming a type then loses its queued events, unless it has an [Alias].
	DropUnknownEvents bool
	// Backoff is the wait before each retry; up to a tenth is added as jitter.
	// Nil means 30 s, 60 s and 180 s, and an empty slice means no retry.
	Backoff []time.Duration
	// HandlerTimeout ends a handler's context, and then its error is retried.
	// The default is no limit.
	HandlerTimeout time.Duration
	// Rate limits first attempts, in messages a second. The default is no limit.
	Rate float64
	// MaxPrefetch is the most messages held at once. Up to it, the endpoint
	// holds about a quarter of a second's work. The default is 1,024, or what
	// fits [Config.MaxBytesInFlight]; if Ordered, it is 8,192, which on RabbitMQ
	// cannot be changed.
	MaxPrefetch int
	// Breaker slows retries while many messages fail.
	Breaker BreakerConfig
	// MaxCrashes is how often a message may be seen to kill its process before
	// it is parked for review. The default is 5.
	MaxCrashes int
	// MaxTransitions is how often in a minute a failing message may arrive
	// outside its retry schedule before it is parked for review. The default is 5.
	MaxTransitions int
	// MaxUnavailable is how long a message waits for an outage to end before it
	// is a dead letter. The default is 24 hours.
	MaxUnavailable time.Duration
	// MaxMissing is how long a message waits for its blob to appear before it
	// is a dead letter. The default is 5 minutes.
	MaxMissing time.Duration
	// Middleware wraps this endpoint's handlers, inside the bus's own.
	Middleware []HandleMiddleware
}

// BreakerConfig sets up an endpoint's circuit breaker, which keeps a fault that
// hits many messages from using up their attempts. Zero values are the defaults.
//
// It opens when too many distinct messages fail, for any reason. Then MinCalls
// retries may fail in each cool-down, and the others are put off. First attempts slow
// down only after MinCalls of them have failed in a row, to six times as many in
// each cool-down, and only until one succeeds. Both allowances double each hour.
type BreakerConfig struct {
	// Ratio is the share of failures above which it opens: 0.1. At 1, it never does.
	Ratio float64
	// MinCalls is how many messages it must have seen: 20.
	MinCalls int
	// Window is how far back it looks: 1 minute.
	Window time.Duration
	// CoolDown is how often an open breaker looks whether it can close: 30 seconds.
	CoolDown time.Duration
}

// maxWorkers bounds Concurrency and MaxPrefetch, which are allocated up front.
const maxWorkers = 1 << 20

func (c EndpointConfig) check() error {
	err := errors.Join(
		atMost("Concurrency", c.Concurrency, maxWorkers),
		atMost("MaxPrefetch", c.MaxPrefetch, maxWorkers),
		notNegative("HandlerTimeout", c.HandlerTimeout),
		notNegative("Rate", c.Rate),
		notNegative("MaxCrashes", c.MaxCrashes),
		notNegative("MaxTransitions", c.MaxTransitions),
		notNegative("MaxUnavailable", c.MaxUnavailable),
		notNegative("MaxMissing", c.MaxMissing),
		notNegative("Breaker.Ratio", c.Breaker.Ratio),
		notNegative("Breaker.MinCalls", c.Breaker.MinCalls),
		notNegative("Breaker.Window", c.Breaker.Window),
		notNegative("Breaker.CoolDown", c.Breaker.CoolDown),
	)
	for _, wait := range c.Backoff {
		err = errors.Join(err, notNegative("Backoff", wait))
	}
	return err
}

func (c EndpointConfig) rules() policy.Rules {
	rules := policy.Rules{
		Backoff:        slices.Clone(c.Backoff),
		MaxCrashes:     cmp.Or(c.MaxCrashes, 5),
		MaxTransitions: cmp.Or(c.MaxTransitions, 5),
		MaxUnavailable: cmp.Or(c.MaxUnavailable, 24*time.Hour),
		MaxMissing:     cmp.Or(c.MaxMissing, 5*time.Minute),
	}
	if c.Backoff == nil {
		rules.Backoff = []time.Duration{30 * time.Second, 60 * time.Second, 180 * time.Second}
	}
	return rules
}
