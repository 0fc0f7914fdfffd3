package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/claimbus/claimbus/bus/internal/consume"
	"github.com/claimbus/claimbus/bus/internal/policy"
	"github.com/claimbus/claimbus/bus/internal/send"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/ledger"
)

// EndpointConfig sets up an [Endpoint]. Zero values are safe defaults.
type EndpointConfig struct {
	// Concurrency is how many handlers run at once. The default is 8.
	Concurrency int
	// Topics are subscribed to, into the endpoint's queue.
	Topics []string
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
	// fits [Config.MaxBytesInFlight].
	MaxPrefetch int
	// Breaker pauses the endpoint during an outage.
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

// Endpoint handles the messages of one queue. Any number of processes can run
// the same endpoint, and share its work.
type Endpoint struct {
	bus     *Bus
	queue   string
	config  EndpointConfig
	rules   policy.Rules
	logger  *slog.Logger
	route   *send.Route
	topics  []*send.Route
	handle  HandleFunc
	breaker *breaker
	intake  consume.Switch
	stats   endpointCounters
	// counting serialises the updates of a counter, by a hash of the ID.
	counting [64]*semaphore.Weighted

	mu         sync.Mutex
	handlers   map[string]*handler // by type name; fixed while running
	fallback   *handler
	invalid    error
	running    bool
	notWorking error // why it cannot receive
}

// Endpoint returns an endpoint on a queue. Add its handlers with [Handle], then
// call [Endpoint.Run], which reports any mistake in config.
func (b *Bus) Endpoint(queue string, config EndpointConfig) *Endpoint {
	ep := &Endpoint{bus: b, queue: queue, handlers: map[string]*handler{}, logger: b.config.Logger.With("queue", queue)}
	for i := range ep.counting {
		ep.counting[i] = semaphore.NewWeighted(1)
	}
	ep.invalid = ep.configure(config)
	return ep
}

func (ep *Endpoint) configure(c EndpointConfig) (err error) {
	b := ep.bus
	err = errors.Join(
		notNegative("Concurrency", c.Concurrency), notNegative("HandlerTimeout", c.HandlerTimeout), notNegative("Rate", c.Rate),
		notNegative("MaxPrefetch", c.MaxPrefetch), notNegative("MaxCrashes", c.MaxCrashes),
		notNegative("MaxTransitions", c.MaxTransitions), notNegative("MaxUnavailable", c.MaxUnavailable),
		notNegative("MaxMissing", c.MaxMissing), c.Breaker.check(),
	)
	for _, wait := range c.Backoff {
		err = errors.Join(err, notNegative("Backoff", wait))
	}
	ep.rules = policy.Rules{
		Backoff: slices.Clone(c.Backoff), MaxCrashes: cmp.Or(c.MaxCrashes, 5), MaxTransitions: cmp.Or(c.MaxTransitions, 5),
		MaxUnavailable: cmp.Or(c.MaxUnavailable, 24*time.Hour), MaxMissing: cmp.Or(c.MaxMissing, 5*time.Minute),
	}
	if c.Backoff == nil {
		ep.rules.Backoff = []time.Duration{30 * time.Second, 60 * time.Second, 180 * time.Second}
	}
	ep.handle = chain(slices.Concat(b.config.HandleMiddleware, c.Middleware), HandleFunc(ep.runItems))
	ep.breaker = newBreaker(c.Breaker, ep.logger)

	var routeErr error
	if ep.route, routeErr = b.sender.Route(transport.Address{Name: ep.queue}); routeErr != nil {
		return errors.Join(err, routeErr)
	}
	for _, topic := range c.Topics {
		route, routeErr := b.sender.Route(transport.Address{Name: topic, Topic: true})
		ep.topics, err = append(ep.topics, route), errors.Join(err, routeErr)
	}
	c.Topics, c.Concurrency = slices.Clone(c.Topics), cmp.Or(c.Concurrency, 8)
	fitting := int(min(b.config.MaxBytesInFlight/int64(ep.route.Limit()), 1024))
	c.MaxPrefetch = cmp.Or(c.MaxPrefetch, max(fitting, c.Concurrency))
	ep.config = c
	return err
}

// Declare creates the queue and its subscriptions, unless [Config.NoDeclare] is
// set. From then on, messages wait for the endpoint and their blobs are kept.
// Run does it too.
func (ep *Endpoint) Declare(ctx context.Context) error {
	ep.mu.Lock()
	err := ep.invalid
	ep.mu.Unlock()
	if err == nil {
		err = ep.markTopics(ctx)
	}
	if err == nil {
		err = ep.declareQueue(ctx)
	}
	return ep.named(err)
}

// markTopics comes before subscribing, so that no event's blob is unguarded.
func (ep *Endpoint) markTopics(ctx context.Context) error {
	for _, topic := range ep.topics {
		if err := ep.bus.ledger.EnsureMark(ctx, topic.Destination, ledger.Holder(ep.route.Destination)); err != nil {
			return err
		}
	}
	return nil
}

func (ep *Endpoint) declareQueue(ctx context.Context) error {
	if ep.bus.config.NoDeclare {
		return nil
	}
	return ep.bus.config.Transport.Declare(ctx, ep.queue, ep.config.Topics)
}

// Run handles messages until ctx ends or the bus closes. It then gives running
// handlers [Config.ShutdownTimeout], hands back what is unfinished, and returns
// nil. It outlasts outages, also at its start, and fails only for a mistake: an
// invalid setting, refused credentials, or a missing queue that it may not declare.
func (ep *Endpoint) Run(ctx context.Context) error {
	b := ep.bus
	if !b.runs.enter() {
		return ep.named(ErrClosed)
	}
	defer b.runs.leave()
	if err := ep.start(); err != nil {
		return ep.named(err)
	}
	defer ep.stop()

	ctx, cancel := context.WithCancel(b.permissions(ctx))
	defer context.AfterFunc(b.serving, cancel)()
	var marker sync.WaitGroup
	marker.Go(func() { ep.keepMarks(ctx) })
	err := consume.Run(ctx, consume.Config{
		Transport: b.config.Transport, Queue: ep.queue, Concurrency: ep.config.Concurrency, MaxPrefetch: ep.config.MaxPrefetch,
		Rate: newLimiter(ep.config.Rate), ShutdownTimeout: b.config.ShutdownTimeout, Logger: ep.logger, Switch: &ep.intake,
		Admit: ep.admit, Report: ep.report,
		Declare: func(ctx context.Context) error {
			if err := ep.markTopics(ctx); err != nil {
				return Unavailable(err) // a denying store is waited out, here as later
			}
			return ep.declareQueue(ctx)
		},
	})
	cancel()
	marker.Wait()
	if err == nil {
		ep.lastProbe(ctx)
	}
	return ep.named(err)
}

var errStarting = errors.New("it has not connected yet")

func (ep *Endpoint) start() error {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	switch {
	case ep.invalid != nil:
		return ep.invalid
	case ep.running:
		return errors.New("it is already running")
	case len(ep.handlers) == 0 && ep.fallback == nil:
		return errors.New("it has no handler")
	}
	ep.running, ep.notWorking = true, errStarting
	ep.bus.mu.Lock()
	defer ep.bus.mu.Unlock()
	ep.bus.endpoints = append(ep.bus.endpoints, ep)
	ep.bus.countStopped(ep, -1)
	return nil
}

func (ep *Endpoint) stop() {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	ep.running = false
	ep.bus.mu.Lock()
	defer ep.bus.mu.Unlock()
	ep.bus.endpoints = slices.DeleteFunc(ep.bus.endpoints, func(other *Endpoint) bool { return other == ep })
	ep.bus.countStopped(ep, +1)
}

// report logs only changes, so that an outage is two lines.
func (ep *Endpoint) report(err error) {
	ep.mu.Lock()
	was := ep.notWorking
	ep.notWorking = err
	ep.mu.Unlock()
	wasFine := was == nil || errors.Is(was, errStarting)
	if err != nil && wasFine {
		ep.logger.Warn("claimbus: cannot receive; trying again", "error", err)
	} else if err == nil && !wasFine {
		ep.logger.Info("claimbus: receiving again")
	}
}

// Pause stops taking messages. Running handlers finish, and prefetched messages
// go back to the queue. It may be called before Run.
func (ep *Endpoint) Pause() { ep.intake.Pause() }

// Resume undoes [Endpoint.Pause].
func (ep *Endpoint) Resume() { ep.intake.Resume() }

// reads reports whether the destination is the endpoint's queue or one of its topics.
func (ep *Endpoint) reads(to databus.Destination) bool {
	return to == ep.route.Destination || slices.ContainsFunc(ep.topics, func(r *send.Route) bool { return r.Destination == to })
}

func (ep *Endpoint) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("endpoint %.300q: %w", ep.queue, err)
}
