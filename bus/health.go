package bus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

// checkTimeout bounds a health check whose context has no earlier deadline.
const checkTimeout = 10 * time.Second

// warningInterval is how often the transport is asked for its warning.
const warningInterval = 5 * time.Second

// HealthReport has the state of each part of a bus. A nil error is healthy.
type HealthReport struct {
	// Broker is why the broker would not take a send now.
	Broker error
	// Store is why the blob store does not answer.
	Store error
	// Endpoints has each running endpoint by its queue, with why it cannot
	// receive, or has work and makes no progress. A pause is healthy.
	Endpoints map[string]error
	// Shared names another broker whose endpoints use this store, by mistake or
	// during a move. Nothing is lost, so Err leaves it out; but each broker's
	// backlog keeps the other's blobs.
	Shared error
	// Warning is a trouble that the transport works round or waits out, such as a
	// delay queue that does not answer. It needs mending, and Err leaves it out.
	Warning error
	// NeedsBroker is false if sends succeed without the broker, or are not wanted:
	// with a spool, while paused, or while all have gone through an outbox.
	NeedsBroker bool
}

// Err joins the problems that keep the bus from doing its work.
func (r HealthReport) Err() error {
	var problems []error
	if r.Broker != nil && r.NeedsBroker {
		problems = append(problems, fmt.Errorf("broker: %w", r.Broker))
	}
	if r.Store != nil {
		problems = append(problems, fmt.Errorf("store: %w", r.Store))
	}
	for _, queue := range slices.Sorted(maps.Keys(r.Endpoints)) {
		if err := r.Endpoints[queue]; err != nil {
			problems = append(problems, fmt.Errorf("endpoint %.300q: %w", queue, err))
		}
	}
	return errors.Join(problems...)
}

// Health returns nil if the bus can do its work. It suits a readiness probe, and
// is [HealthReport.Err] without the wait for a broker that sends do not need.
func (b *Bus) Health(ctx context.Context) error { return b.check(ctx, b.needsBroker()).Err() }

// Check asks the broker and the store, side by side, and reports on each part.
// It takes 10 seconds at most.
func (b *Bus) Check(ctx context.Context) HealthReport { return b.check(ctx, true) }

func (b *Bus) check(ctx context.Context, askBroker bool) HealthReport {
	if b.serving.Err() != nil {
		return HealthReport{Broker: ErrClosed, NeedsBroker: true}
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	report := HealthReport{Endpoints: map[string]error{}, NeedsBroker: b.needsBroker()}
	var checks sync.WaitGroup
	if askBroker {
		checks.Go(func() { report.Broker = b.checkBroker(ctx) })
	}
	report.Store = b.ledger.Ping(ctx)
	checks.Wait()
	if warner, ok := b.config.Transport.(transport.Warner); ok {
		report.Warning = warner.Warning()
	}
	for _, ep := range b.running() {
		report.Endpoints[ep.queue] = errors.Join(report.Endpoints[ep.queue], ep.problem())
		report.Shared = cmp.Or(report.Shared, ep.marks.Shared())
	}
	return report
}

// logWarnings logs each change in the transport's warning, until the bus closes.
func (b *Bus) logWarnings(warner transport.Warner) {
	logged := ""
	for pause.For(b.serving, warningInterval) == nil {
		warning := ""
		if err := warner.Warning(); err != nil {
			warning = err.Error()
		}
		switch warning {
		case logged:
		case "":
			b.config.Logger.Info("claimbus: the broker needs no more attention")
		default:
			b.config.Logger.Warn("claimbus: the broker needs attention", "error", warning)
		}
		logged = warning
	}
}

func (b *Bus) needsBroker() bool {
	onlyStaged := b.hasStage.Load() && !b.sentDirectly.Load()
	return b.config.Spool == nil && !b.paused.Load() && !onlyStaged
}

func (b *Bus) checkBroker(ctx context.Context) error {
	if pinger, ok := b.config.Transport.(transport.Pinger); ok {
		return pinger.Ping(ctx)
	}
	if b.sends.inside() == 0 {
		return nil // the last trouble is too old to tell
	}
	return b.sender.Trouble()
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
	if err := ep.processor.Problem(); err != nil {
		return err
	}
	return ep.receiveError()
}
