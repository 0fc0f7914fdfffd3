package staging

import (
	"context"
	"sync"

	"github.com/claimbus/claimbus/bus/internal/presence"
	"github.com/claimbus/claimbus/internal/ledger"
)

// Run is [Table.Relay], with signs of life.
func (t *Table) Run(ctx context.Context) error {
	var announcing sync.WaitGroup
	defer announcing.Wait()
	// The last sign must follow the relay's last batch, or it would count that as waiting.
	relaying, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	announcing.Go(func() { t.announce(relaying) })
	return t.Relay(ctx)
}

// announce leaves the relay's signs of life in the store until ctx ends. They
// carry the backlog, since tools cannot reach the application's database.
func (t *Table) announce(ctx context.Context) {
	presence.Announce(ctx, t.ledger, t.bus.Logger(), func(ctx context.Context) (ledger.Holder, ledger.Sign, error) {
		here, err := t.locate(ctx)
		if err != nil {
			return "", ledger.Sign{}, err
		}
		backlogs, err := t.Backlogs(ctx)
		sign := ledger.Sign{Name: here.Name}
		for _, b := range backlogs {
			sign.Waiting += int64(b.Messages)
			if sign.Oldest.IsZero() || !b.Oldest.IsZero() && b.Oldest.Before(sign.Oldest) {
				sign.Oldest = b.Oldest
			}
		}
		return t.holderAt(here), sign, err
	})
}
