package delivery

import (
	"context"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus/internal/budget"
	"github.com/claimbus/claimbus/bus/internal/wire"
)

// level is what the messages of one depth wait for. A handler keeps its memory
// and its place in the crash guard while it waits for a reply, so the requests
// that it leads to, which are deeper, must not need either of them back.
type level struct {
	guard  *CrashGuard
	memory *budget.Account
}

// newLevels makes each level when it is first needed.
func newLevels(shared Shared, maxCrashes int) (levels [wire.MaxDepth + 1]func() level) {
	for depth := range levels {
		levels[depth] = sync.OnceValue(func() level {
			return level{guard: NewCrashGuard(maxCrashes, shared.Suspects), memory: shared.Memory.Account()}
		})
	}
	return levels
}

// Postpone implements [consume.Job].
func (d *delivery) Postpone(by time.Duration) {
	if due := time.Now().Add(by); due.After(d.state.Due) {
		d.state.Due = due
	}
	d.settleLater(d.postpone)
}

// tellRequester says, to a caller who waits, why no reply will come.
func (d *delivery) tellRequester(ctx context.Context, reason, text string) {
	if wire.IsRequest(d.envelope.Headers) {
		d.Handlers.NoReply(ctx, d.envelope.Headers, reason, text)
	}
}

// expire drops a message whose TTL has passed.
func (d *delivery) expire() {
	d.Counts.Expired.Add(1)
	if !wire.IsRequest(d.envelope.Headers) {
		d.lease.Ack()
		return
	}
	d.settleLater(func(ctx context.Context) error {
		d.tellRequester(ctx, wire.Expired, "")
		return nil
	})
}
