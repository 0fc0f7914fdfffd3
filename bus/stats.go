package bus

import (
	"maps"
	"slices"
	"sync/atomic"

	"github.com/claimbus/claimbus/databus"
)

// Stats counts what a bus has done since it opened.
type Stats struct {
	Sent       int64 // accepted by the broker, an outbox or the spool
	SendErrors int64
	Forwarded  int64 // of those in an outbox or the spool, the ones that this bus has passed to the broker
	Unheard    int64 // events that reached no subscriber, where the broker can tell
	Sending    int   // under way now
	Paused     bool
	Compressed int64 // messages that stayed inline by compression
	Packed     int64 // messages that travelled with others; see [Config.Pack]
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
	Archived     int64 // of those, the ones that were kept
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
		Forwarded: c.forwarded.Load(), Packed: b.sender.Packed(),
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
	c, sum := &ep.processor.Counts, b.stopped[ep.queue]
	sum.Handled += sign * c.Handled.Load()
	sum.Retried += sign * c.Retried.Load()
	sum.Deferred += sign * c.Deferred.Load()
	sum.DeadLettered += sign * c.DeadLettered.Load()
	sum.Expired += sign * c.Expired.Load()
	sum.Skipped += sign * c.Skipped.Load()
	sum.Archived += sign * c.Archived.Load()
	sum.Queue = ""
	if sum == (EndpointStats{}) {
		delete(b.stopped, ep.queue)
		return
	}
	sum.Queue = ep.queue
	b.stopped[ep.queue] = sum
}

// Stats returns the endpoint's counts.
func (ep *Endpoint) Stats() EndpointStats {
	c := &ep.processor.Counts
	return EndpointStats{
		Queue: ep.queue, Handled: c.Handled.Load(), Retried: c.Retried.Load(), Deferred: c.Deferred.Load(),
		DeadLettered: c.DeadLettered.Load(), Expired: c.Expired.Load(), Skipped: c.Skipped.Load(), Archived: c.Archived.Load(),
		InHand: ep.processor.InHand(), Paused: ep.intake.Paused(), BreakerOpen: ep.processor.BreakerOpen(),
	}
}

type sendCounters struct {
	sent, failed, forwarded, compressed, claimed, bytesMoved atomic.Int64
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
