package bus

import (
	"context"
	"errors"

	"github.com/claimbus/claimbus/bus/internal/presence"
	"github.com/claimbus/claimbus/internal/ledger"
)

// announce leaves signs of life in the store until ctx ends.
func (ep *Endpoint) announce(ctx context.Context) {
	if presence.Temporary(ep.route.Name) {
		return
	}
	presence.Announce(ctx, ep.bus.ledger, ep.logger, func(context.Context) (ledger.Holder, ledger.Sign, error) {
		stats := ep.Stats()
		sign := ledger.Sign{
			Name: ep.route.Name, Handled: stats.Handled, Failed: stats.Retried + stats.DeadLettered,
			Paused: stats.Paused, BreakerOpen: stats.BreakerOpen,
		}
		if err := ep.receiveError(); err != nil && !errors.Is(err, errStarting) {
			sign.Error = err.Error()
		}
		return ledger.Holder(ep.route.Destination), sign, nil
	})
}
