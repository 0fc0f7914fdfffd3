package rabbitmq

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

// receipt holds its delivery, so that the two are one allocation.
type receipt struct {
	delivery transport.Delivery
	owner    *receiver
	tag      uint64
	settled  bool // guarded by the owner's mu
}

// Settle never waits, so it needs no context: AMQP does not answer it.
func (r *receiver) Settle(_ context.Context, op transport.Op, ds []*transport.Delivery, errs []error) {
	if err := r.settle(op, ds, errs); err != nil {
		transport.FailAll(errs, fmt.Errorf("%w: %w", transport.ErrLeaseLost, explain(r.channel.whyClosed())))
	}
}

// settle sets errs for deliveries that are not the receiver's, and returns an
// error if the channel is gone.
func (r *receiver) settle(op transport.Op, ds []*transport.Delivery, errs []error) error {
	if r.channel.IsClosed() {
		return r.channel.whyClosed()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	var highest uint64
	for i, d := range ds {
		// The broker would close the channel for a tag that is settled twice.
		rc, _ := d.Receipt.(*receipt)
		if rc == nil || rc.owner != r || rc.settled {
			errs[i] = transport.ErrLeaseLost
		} else if op == transport.Ack || (op == transport.Release && !r.holdsReleased) {
			rc.settled = true
			highest = max(highest, rc.tag)
		}
	}
	if highest == 0 {
		return nil
	}
	r.answered = time.Now()
	answer := r.channel.Ack
	if op == transport.Release {
		answer = func(tag uint64, multiple bool) error { return r.channel.Nack(tag, multiple, true) }
	}
	r.socket.Cork()
	defer r.socket.Uncork()

	// One frame covers the oldest deliveries, as far as all of them are settled.
	run := 0
	for run < len(r.unsettled) && r.unsettled[run].settled {
		run++
	}
	var err error
	if run > 0 {
		err = answer(r.unsettled[run-1].tag, run > 1)
	}
	kept, rest := r.unsettled[:0], r.unsettled[run:]
	for ; len(rest) > 0 && rest[0].tag <= highest; rest = rest[1:] {
		if rc := rest[0]; rc.settled {
			err = cmp.Or(err, answer(rc.tag, false))
		} else {
			kept = append(kept, rc)
		}
	}
	r.unsettled = slices.Delete(r.unsettled, len(kept), len(r.unsettled)-len(rest))
	return err
}
