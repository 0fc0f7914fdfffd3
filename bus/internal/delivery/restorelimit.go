package delivery

import (
	"context"
	"fmt"
	"time"

	"github.com/claimbus/claimbus/bus/internal/budget"
	"github.com/claimbus/claimbus/bus/transport"
)

// Restoring a message may take restoreTime, and a second more for each
// slowestRestore bytes. That is far slower than any store that works.
const (
	restoreTime    = 5 * time.Minute
	slowestRestore = 32 << 10
	longestRestore = 24 * time.Hour
)

var errTooSlow = fmt.Errorf("%w: the store took too long to give the message back", transport.ErrUnavailable)

// restoreLimit ends a context when restoring takes too long for the message's
// size. Waiting for memory does not count.
type restoreLimit struct {
	ctx    context.Context
	cancel context.CancelCauseFunc
	timer  *time.Timer
	memory *budget.Reservation
	size   int64
}

func startRestoreLimit(ctx context.Context, memory *budget.Reservation, size int64) *restoreLimit {
	l := &restoreLimit{memory: memory, size: size}
	l.ctx, l.cancel = context.WithCancelCause(ctx)
	l.timer = time.AfterFunc(l.allowance(), func() { l.cancel(errTooSlow) })
	return l
}

func (l *restoreLimit) allowance() time.Duration {
	seconds := min(l.size/slowestRestore, int64(longestRestore/time.Second))
	return restoreTime + time.Duration(seconds)*time.Second
}

// reserve is a [databus.Reserve]. A message that turns out larger starts its
// time again.
func (l *restoreLimit) reserve(ctx context.Context, total int64) error {
	if total <= l.size {
		return nil
	}
	l.timer.Stop()
	err := l.memory.Grow(ctx, total)
	l.size = total
	l.timer.Reset(l.allowance())
	return err
}

func (l *restoreLimit) stop() {
	l.timer.Stop()
	l.cancel(nil)
}
