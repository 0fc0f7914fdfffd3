package bus

import (
	"context"
	"errors"
	"time"

	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/ledger"
)

// tidyTimeout bounds the counter writes that a message can do without.
const tidyTimeout = 5 * time.Second

// identity names the counter. It uses the ID that the message came with, so a
// foreign message with none is recognised by its content after a crash.
func (d *delivery) identity() ledger.Identity {
	return ledger.Identify(d.ep.route.Destination, (*databus.Envelope)(&d.lease.Envelope), d.state.Generation)
}

func (d *delivery) readCounter(ctx context.Context) error {
	return d.persist(ctx, func() (err error) {
		d.counter, d.seen, err = d.ep.bus.ledger.Counter(ctx, d.identity())
		if errors.Is(err, codec.ErrUnknownKey) || errors.Is(err, databus.ErrNewerFormat) {
			d.opaque, err = true, nil // another instance's; the headers must do
		}
		d.recorded = d.seen
		return err
	})
}

func (d *delivery) writeCounter(ctx context.Context) error {
	if d.opaque {
		return nil
	}
	d.recorded = true
	return d.ep.bus.ledger.SetCounter(ctx, d.identity(), d.counter)
}

// secondDelivery is what a whole prefetch comes back as after one lost
// connection. Counting a crash for each would take three store calls a message.
const secondDelivery = 2

// excused reports whether this is the nth delivery, on an endpoint that lets the
// second go unwatched. A lower limit would leave no turn for running alone.
func (d *delivery) excused(nth int) bool {
	return d.lease.Deliveries == nth && d.ep.rules.MaxCrashes > secondDelivery
}

// presumeCrash counts a crash ahead of the handler, since none can be counted after.
func (d *delivery) presumeCrash(ctx context.Context) error {
	pardon := d.counter
	if pardon.Crashes = 0; !d.opaque {
		d.pardon.Store(&pardon)
	}
	if d.counter.Crashes == 0 && d.excused(secondDelivery+1) {
		d.counter.Crashes++ // for the delivery before, which was not watched
	}
	d.counter.Crashes++
	return d.persist(ctx, func() error { return d.writeCounter(ctx) })
}

// forgiveCrash records that the process survived, even if the lease did not.
func (d *delivery) forgiveCrash() {
	if d.pardon.Swap(nil) == nil {
		return
	}
	if d.counter.Crashes = 0; d.counter.Due.IsZero() && d.counter.LostLeases == 0 { // it has no other history
		d.deleteCounter()
	} else {
		d.tidy(d.writeCounter)
	}
}

// countLostLease keeps a handler that needs longer than the broker allows from
// running for ever.
func (d *delivery) countLostLease(ran time.Duration) {
	d.ep.logger.Warn("claimbus: a handler lost its message's lease, so the message will come again", "id", d.envelope.ID, "ran", ran)
	d.pardon.Store(nil)
	d.tidy(func(ctx context.Context) error {
		if err := d.readCounter(ctx); err != nil {
			return err
		}
		d.counter.Crashes = 0
		d.counter.LostLeases++
		return d.writeCounter(ctx)
	})
	d.recorded = false // so that it stays, even if the handler succeeded
}

func (d *delivery) deleteCounter() {
	if d.recorded {
		d.recorded = false
		d.tidy(func(ctx context.Context) error { return d.ep.bus.ledger.DeleteCounter(ctx, d.identity()) })
	}
}

// tidy tries once. The janitor removes a counter that is left behind.
func (d *delivery) tidy(step func(context.Context) error) {
	ctx, cancel := context.WithTimeout(d.ep.bus.life, tidyTimeout)
	defer cancel()
	_ = step(ctx)
}
