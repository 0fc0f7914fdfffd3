package otelbus

import (
	"context"
	"errors"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/claimbus/claimbus/bus"
)

// instruments are what the middleware records.
type instruments struct {
	sent, staged, consumed, moved                metric.Int64Counter
	sendDuration, stageDuration, processDuration metric.Float64Histogram
	size                                         metric.Int64Histogram
}

func newInstruments(meter metric.Meter) (instruments, error) {
	// The conventions' own boundaries, and then some for large payloads.
	seconds := metric.WithExplicitBucketBoundaries(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 30, 120, 600)
	sent, sentErr := meter.Int64Counter("messaging.client.sent.messages", metric.WithUnit("{message}"),
		metric.WithDescription("Number of messages producer attempted to send to the broker."))
	consumed, consumedErr := meter.Int64Counter("messaging.client.consumed.messages", metric.WithUnit("{message}"),
		metric.WithDescription("Number of messages that were delivered to the application."))
	sendDuration, sendErr := meter.Float64Histogram("messaging.client.operation.duration", metric.WithUnit("s"),
		metric.WithDescription("Duration of messaging operation initiated by a producer or consumer client."), seconds)
	processDuration, processErr := meter.Float64Histogram("messaging.process.duration", metric.WithUnit("s"),
		metric.WithDescription("Duration of processing operation."), seconds)
	staged, stagedErr := meter.Int64Counter("claimbus.outbox.staged", metric.WithUnit("{message}"),
		metric.WithDescription("Sends to an outbox, whether or not their transactions commit."))
	stageDuration, stageErr := meter.Float64Histogram("claimbus.outbox.stage.duration", metric.WithUnit("s"),
		metric.WithDescription("Duration of sends to an outbox."), seconds)
	moved, movedErr := meter.Int64Counter("claimbus.store.moved", metric.WithUnit("By"),
		metric.WithDescription("Bytes moved to the blob store, before the store's compression."))
	size, sizeErr := meter.Int64Histogram("claimbus.message.size", metric.WithUnit("By"),
		metric.WithDescription("Size of sent messages before fitting, by whether they went plain, compressed or stored."),
		metric.WithExplicitBucketBoundaries(1<<10, 8<<10, 64<<10, 256<<10, 1<<20, 4<<20, 16<<20, 128<<20, 1<<30))
	return instruments{
		sent: sent, consumed: consumed, moved: moved, staged: staged, stageDuration: stageDuration,
		sendDuration: sendDuration, processDuration: processDuration, size: size,
	}, errors.Join(sentErr, consumedErr, sendErr, processErr, stagedErr, stageErr, movedErr, sizeErr)
}

const outcomeKey = attribute.Key("claimbus.outcome")

// observeStats reports what no middleware sees. Observations with the same
// attributes add up, so endpoints and buses can share a queue and a provider.
func observeStats(meter metric.Meter, b *bus.Bus, at broker) error {
	var all []metric.Observable
	var errs []error
	count := func(name, unit, description string) metric.Int64Observable {
		instrument, err := meter.Int64ObservableCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
		all = append(all, instrument)
		errs = append(errs, err)
		return instrument
	}
	level := func(name, unit, description string) metric.Int64Observable {
		instrument, err := meter.Int64ObservableUpDownCounter(name, metric.WithUnit(unit), metric.WithDescription(description))
		all = append(all, instrument)
		errs = append(errs, err)
		return instrument
	}
	unheard := count("claimbus.send.unheard", "{message}", "Events that reached no subscriber, where the broker can tell.")
	forwarded := count("claimbus.send.forwarded", "{message}", "Messages that the broker has accepted from an outbox or the spool.")
	sending := level("claimbus.send.active", "{message}", "Sends under way.")
	sendPaused := level("claimbus.send.paused", "{bus}", "Buses whose sending is paused.")
	outcomes := count("claimbus.endpoint.messages", "{message}", "Deliveries by outcome: handled, retried, deferred, dead_lettered, expired or skipped.")
	archived := count("claimbus.endpoint.archived", "{message}", "Skipped events that were kept for a replay.")
	inHand := level("claimbus.endpoint.active", "{message}", "Messages prefetched or being handled.")
	paused := level("claimbus.endpoint.paused", "{endpoint}", "Endpoints that are paused.")
	breakerOpen := level("claimbus.endpoint.breaker.open", "{endpoint}", "Endpoints whose circuit breaker is open.")
	if err := errors.Join(errs...); err != nil {
		return err
	}
	_, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		stats, whole := b.Stats(), metric.WithAttributes(at.queues...)
		o.ObserveInt64(unheard, stats.Unheard, metric.WithAttributes(at.topics...))
		o.ObserveInt64(forwarded, stats.Forwarded, whole)
		o.ObserveInt64(sending, int64(stats.Sending), whole)
		o.ObserveInt64(sendPaused, oneIf(stats.Paused), whole)
		for _, ep := range slices.Concat(stats.Endpoints, stats.Stopped) {
			queue := destinationKey.String(ep.Queue)
			for outcome, count := range map[string]int64{
				"handled": ep.Handled, "retried": ep.Retried, "deferred": ep.Deferred,
				"dead_lettered": ep.DeadLettered, "expired": ep.Expired, "skipped": ep.Skipped,
			} {
				o.ObserveInt64(outcomes, count, metric.WithAttributes(at.with(false, queue, outcomeKey.String(outcome))...))
			}
			attributes := metric.WithAttributes(at.with(false, queue)...)
			o.ObserveInt64(archived, ep.Archived, attributes)
			o.ObserveInt64(inHand, ep.InHand, attributes)
			o.ObserveInt64(paused, oneIf(ep.Paused), attributes)
			o.ObserveInt64(breakerOpen, oneIf(ep.BreakerOpen), attributes)
		}
		return nil
	}, all...)
	return err
}

func oneIf(state bool) int64 {
	if state {
		return 1
	}
	return 0
}

// enabled reports whether anything reads an instrument. Those of an older
// OpenTelemetry cannot tell.
func enabled(ctx context.Context, instrument any) bool {
	asked, ok := instrument.(interface{ Enabled(context.Context) bool })
	return !ok || asked.Enabled(ctx)
}
