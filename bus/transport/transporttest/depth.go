package transporttest

import (
	"errors"
	"slices"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

func testDepth(f *fixture) {
	measurer, ok := f.tr.(transport.Measurer)
	if !ok {
		f.Skip("the transport is no Measurer")
	}
	if _, err := measurer.Depth(f.ctx, uniqueName()); !errors.Is(err, transport.ErrNoRoute) {
		f.Errorf("the depth of a missing queue: %v, want ErrNoRoute", err)
	}
	q, delayed := f.queue(), int64(0)
	if f.caps.MaxDelay >= patience {
		m := message(nil)
		m.Delay = min(f.caps.MaxDelay, time.Hour)
		f.send(q, m)
		delayed = 1
	}
	sent := f.send(q, messages(3)...)
	f.eventually("the depth shows what was sent", func() bool {
		d, err := measurer.Depth(f.ctx, q.Name)
		f.must("measure", err)
		return d.Waiting == 3 && (d.Delayed == delayed || d.Delayed == transport.Unknown) && d.InFlight <= 0 && d.Consumers <= 0
	})
	if lister, ok := f.tr.(transport.QueueLister); ok {
		f.eventually("the queue is listed", func() bool {
			names, err := lister.Queues(f.ctx)
			f.must("list the queues", err)
			return slices.Contains(names, q.Name)
		})
	}
	f.expect(f.receiver(q), sent...) // measuring took none
}
