package bus

import (
	"context"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

// warnOfLosses logs the queue's settings that drop messages, once it is being read.
// It is silent if it cannot look, since an endpoint needs no permission for that.
func (ep *Endpoint) warnOfLosses(ctx context.Context) {
	broker := ep.bus.config.Transport
	inspector, ok := broker.(transport.Inspector)
	if !ok || !broker.Caps().InspectAtStart {
		return
	}
	for ep.receiveError() != nil {
		if pause.For(ctx, time.Second) != nil {
			return
		}
	}
	findings, _ := inspector.Inspect(ctx, ep.queue)
	for _, finding := range findings {
		if finding.DropsData {
			ep.logger.Warn("claimbus: the broker is set up to drop messages", "problem", finding.Problem, "fix", finding.Fix)
		}
	}
}
