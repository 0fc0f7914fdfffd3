package replies

import (
	"errors"
	"log/slog"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

const sweepEvery = time.Hour

// SweepForOthers starts to remove the queues of callers that died, for a bus that
// may make no request itself. It must not be called during or after Close.
//
// It first waits until a queue that lost its process just now has lapsed, so a
// short-lived program never sweeps. Such a bus may well lack the permission.
func (d *Desk) SweepForOthers() {
	d.sweepingForOthers.Do(func() {
		d.running.Go(func() { d.sweep(queueLife+renewEvery, slog.LevelDebug) })
	})
}

// sweep removes lapsed queues until the desk closes, or it is denied that.
func (d *Desk) sweep(first time.Duration, level slog.Level) {
	sweeper, ok := d.transport.(transport.ReplySweeper)
	if !ok {
		return
	}
	for wait := first; pause.For(d.life, wait) == nil; wait = sweepEvery {
		err := briefly(d.life, sweeper.SweepReplyQueues)
		if err != nil && d.life.Err() == nil {
			d.logger.Log(d.life, level, "claimbus: cannot remove the reply queues that have lapsed", "error", err)
		}
		if errors.Is(err, transport.ErrDenied) {
			return
		}
	}
}
