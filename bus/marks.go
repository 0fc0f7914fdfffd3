package bus

import (
	"context"
	"time"

	"github.com/claimbus/claimbus/bus/internal/send"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus/ledger"
	"github.com/claimbus/claimbus/internal/pause"
)

const (
	probeEvery       = 5 * time.Minute
	probeTimeout     = time.Minute
	lastProbeTimeout = time.Second
)

// keepMarks tells the janitor how far the endpoint has caught up.
func (ep *Endpoint) keepMarks(ctx context.Context) {
	for pause.For(ctx, probeEvery) == nil {
		if err := ep.probe(ctx, probeTimeout); err != nil && ctx.Err() == nil {
			ep.logger.Warn("claimbus: cannot record that the endpoint has caught up, so its blobs stay longer", "error", err)
		}
	}
}

// lastProbe lets a consumer that runs for less than probeEvery move its marks.
func (ep *Endpoint) lastProbe(ctx context.Context) {
	ep.mu.Lock()
	working := ep.notWorking == nil
	ep.mu.Unlock()
	if working {
		_ = ep.probe(context.WithoutCancel(ctx), lastProbeTimeout) // a missed probe only keeps blobs longer
	}
}

func (ep *Endpoint) probe(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	caughtUp, err := ep.caughtUp(ctx)
	if err != nil || caughtUp.IsZero() {
		return err
	}
	for _, read := range append([]*send.Route{ep.route}, ep.topics...) {
		if err := ep.bus.ledger.SawEmpty(ctx, read.Destination, ledger.Holder(ep.route.Destination), caughtUp); err != nil {
			return err
		}
	}
	return nil
}

// caughtUp is a time from before which no message waits, or zero.
func (ep *Endpoint) caughtUp(ctx context.Context) (time.Time, error) {
	now := time.Now()
	ready, err := ep.bus.config.Transport.Ready(ctx, ep.queue)
	if err != nil || ready == 0 {
		return now, err
	}
	ager, ok := ep.bus.config.Transport.(transport.Ager)
	if !ok {
		return time.Time{}, nil
	}
	oldest, err := ager.Oldest(ctx, ep.queue)
	if oldest.After(now) { // the broker's clock is ahead
		oldest = now
	}
	return oldest, err
}
