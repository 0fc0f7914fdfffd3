package bus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
)

// Health returns nil if the broker and the store answer, and every running
// endpoint can work. It suits a readiness probe. A pause is deliberate, and so
// healthy. With a spool, a broker that is down does not count against sending.
func (b *Bus) Health(ctx context.Context) error {
	if b.serving.Err() != nil {
		return ErrClosed
	}
	var problems []error
	if pinger, ok := b.config.Transport.(transport.Pinger); b.config.Spool == nil && !b.paused.Load() {
		err := b.sender.Trouble()
		if ok {
			err = pinger.Ping(b.permissions(ctx))
		} else if b.sends.inside() == 0 {
			err = nil // too old to tell
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("broker: %w", err))
		}
	}
	if err := b.ledger.Ping(ctx); err != nil {
		problems = append(problems, fmt.Errorf("store: %w", err))
	}
	for _, ep := range b.running() {
		problems = append(problems, ep.named(ep.problem()))
	}
	return errors.Join(problems...)
}

func (b *Bus) running() []*Endpoint {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.endpoints)
}

func (ep *Endpoint) problem() error {
	if ep.intake.Paused() {
		return nil
	}
	if err := ep.breaker.outage(); err != nil {
		return fmt.Errorf("its circuit breaker is open: %w", err)
	}
	if cause := ep.stats.stalledBy.Load(); cause != nil && ep.stats.stalled.Load() > 0 {
		return *cause
	}
	ep.mu.Lock()
	defer ep.mu.Unlock()
	return ep.notWorking
}

// Stats counts what a bus has done since it opened.
type Stats struct {
	Sent       int64 // accepted by the broker, an outbox or the spool
	SendErrors int64
	Unheard    int64 // events that reached no subscriber, where the broker can tell
	Sending    int   // under way now
	Paused     bool
	Compressed int64 // messages that stayed inline by compression
	Claimed    int64 // messages with something in the store
	BytesMoved int64 // to the store, before compression
	Endpoints  []EndpointStats
	// Stopped has, for each queue, the counts of endpoints that no longer run.
	Stopped []EndpointStats
}

// EndpointStats counts what an endpoint has done.
type EndpointStats struct {
	Queue        string
	Handled      int64
	Retried      int64 // after a failed attempt
	Deferred     int64 // to wait for an outage, a key or a blob
	DeadLettered int64
	Expired      int64 // past their TTL
	Skipped      int64 // events with no handler
	InHand       int64 // prefetched or being handled now
	Paused       bool
	BreakerOpen  bool
}

// Stats returns the bus's counts, with those of its running endpoints.
func (b *Bus) Stats() Stats {
	c := &b.stats
	stats := Stats{
		Sent: c.sent.Load(), SendErrors: c.failed.Load(), Sending: b.sends.inside(), Paused: b.paused.Load(),
		Compressed: c.compressed.Load(), Claimed: c.claimed.Load(), BytesMoved: c.bytesMoved.Load(), Unheard: b.sender.Unheard(),
	}
	b.mu.Lock()
	running := slices.Clone(b.endpoints)
	for _, queue := range slices.Sorted(maps.Keys(b.stopped)) {
		stats.Stopped = append(stats.Stopped, b.stopped[queue])
	}
	b.mu.Unlock()
	for _, ep := range running {
		stats.Endpoints = append(stats.Endpoints, ep.Stats())
	}
	return stats
}

// countStopped adds an endpoint's counts to Stats.Stopped, or takes them out
// when it runs again. The caller holds b.mu.
func (b *Bus) countStopped(ep *Endpoint, sign int64) {
	c, sum := &ep.stats, b.stopped[ep.queue]
	sum.Handled += sign * c.handled.Load()
	sum.Retried += sign * c.retried.Load()
	sum.Deferred += sign * c.deferred.Load()
	sum.DeadLettered += sign * c.deadLettered.Load()
	sum.Expired += sign * c.expired.Load()
	sum.Skipped += sign * c.skipped.Load()
	if sum.Queue = ""; sum == (EndpointStats{}) {
		delete(b.stopped, ep.queue)
		return
	}
	sum.Queue = ep.queue
	b.stopped[ep.queue] = sum
}

// Stats returns the endpoint's counts.
func (ep *Endpoint) Stats() EndpointStats {
	c := &ep.stats
	return EndpointStats{
		Queue: ep.queue, Handled: c.handled.Load(), Retried: c.retried.Load(), Deferred: c.deferred.Load(),
		DeadLettered: c.deadLettered.Load(), Expired: c.expired.Load(), Skipped: c.skipped.Load(), InHand: c.inHand.Load(),
		Paused: ep.intake.Paused(), BreakerOpen: ep.breaker.outage() != nil,
	}
}

type sendCounters struct {
	sent, failed, compressed, claimed, bytesMoved atomic.Int64
}

func (c *sendCounters) count(report databus.Report) {
	if report.Compressed {
		c.compressed.Add(1)
	}
	if len(report.Moved) > 0 {
		c.claimed.Add(1)
	}
	for _, claim := range report.Moved {
		c.bytesMoved.Add(claim.Size)
	}
}

type endpointCounters struct {
	handled, retried, deferred, deadLettered, expired, skipped, inHand atomic.Int64

	stalled   atomic.Int64 // messages that wait in hand for the store or the broker
	stalledBy atomic.Pointer[error]
}
