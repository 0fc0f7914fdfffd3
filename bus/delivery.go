package bus

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/claimbus/claimbus/bus/internal/consume"
	"github.com/claimbus/claimbus/bus/internal/policy"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/ledger"
	"github.com/claimbus/claimbus/internal/pause"
)

// delivery takes one received message through the guards to its handler.
type delivery struct {
	ep       *Endpoint
	lease    *consume.Lease
	envelope databus.Envelope
	state    wire.State
	summary  databus.Summary
	release  func() // of the hold on its folder

	identified bool // as another library's, by a resolver

	counter  ledger.Counter
	seen     bool // the store had a counter
	recorded bool // the store has one now
	opaque   bool // it has one that this instance cannot read
	// pardon is the counter without the crash that was counted ahead of the handler.
	pardon atomic.Pointer[ledger.Counter]
}

// admit starts holding a message's blobs as soon as it has left the queue.
func (ep *Endpoint) admit(lease *consume.Lease) consume.Job {
	wire.Reframe(lease.Delivery)
	d := &delivery{ep: ep, lease: lease, state: wire.Read(lease.Headers)}
	d.identified = d.state.Sent.IsZero() && ep.bus.identify(&lease.Envelope)
	d.envelope = databus.Envelope(lease.Envelope)
	d.summary, _ = d.envelope.Summary() // Fetch reports a bad header
	if d.envelope.ID == "" {
		d.envelope.ID = databus.NewID()
		d.state.Anonymous = true
	}
	d.release = ep.bus.ledger.Keep(d.summary.Folder)
	ep.stats.inHand.Add(1)
	return d
}

func (d *delivery) Urgent() bool { return d.state.Attempt > 0 || d.state.Generation > 0 }

func (d *delivery) Done() {
	if pardon := d.pardon.Swap(nil); pardon != nil { // shutdown did not wait for its handler
		d.tidy(func(ctx context.Context) error { return d.ep.bus.ledger.SetCounter(ctx, d.identity(), *pardon) })
	}
	d.release()
	d.ep.stats.inHand.Add(-1)
}

// Run leaves what may wait on the store or the broker to another goroutine, so
// that the worker is free for the next message.
func (d *delivery) Run() {
	if !d.state.Due.IsZero() {
		early := time.Until(d.state.Due)
		if early > time.Second { // the broker's delays are shorter than this one
			go d.settle(d.postpone)
			return
		}
		if early > 0 && pause.For(d.lease.Intake(), early) != nil {
			d.lease.Release()
			return
		}
	}
	if !d.state.Expires.IsZero() && time.Now().After(d.state.Expires) {
		d.ep.stats.expired.Add(1)
		d.lease.Ack()
		return
	}

	var failure *failure
	err := errGoexit
	defer func() { d.conclude(failure, err) }()
	failure, err = d.guarded()
}

var errGoexit = errors.New("the handler ended its goroutine, as t.Fatal does")

func (d *delivery) conclude(failure *failure, err error) {
	if errors.Is(err, errGoexit) {
		failure, err = newFailure(policy.Failed, err), nil
		d.forgiveCrash()
	}
	switch {
	case err != nil:
		d.forgiveCrash()
		d.lease.Release()
	case failure != nil:
		go d.settle(func(ctx context.Context) error { return d.recover(ctx, failure) })
	case d.recorded || !d.summary.Folder.IsZero():
		go d.settle(d.succeed)
	default:
		d.lease.Ack()
	}
}

// guarded makes one attempt, once the guards allow it. An error means that the
// attempt was interrupted, and does not count.
func (d *delivery) guarded() (f *failure, err error) {
	ep, b, waiting := d.ep, d.ep.bus, d.lease.Intake()
	done, err := ep.breaker.enter(waiting)
	if err != nil {
		return nil, err
	}
	verdict := errNoVerdict
	defer func() { ep.breaker.leave(done, verdict) }()

	if err := d.hold(waiting); err != nil {
		return nil, err
	}
	watched := d.lease.Redelivered && !d.excused(secondDelivery)
	if watched || d.state.Attempt > 0 {
		if err := d.readCounter(waiting); err != nil {
			return nil, err
		}
	}
	if d.lease.Redelivered && d.counter.Crashes > 0 {
		leave, err := b.isolation.alone(waiting)
		if err != nil {
			return nil, err
		}
		defer leave()
		// After a lost connection, its first handler may have returned meanwhile.
		if err := d.readCounter(waiting); err != nil {
			return nil, err
		}
	} else {
		if err := b.isolation.share(waiting); err != nil {
			return nil, err
		}
		defer b.isolation.unshare()
	}
	if kind, refusal := ep.rules.Refuse(d.state, d.counter, d.lease.Redelivered); refusal != nil {
		return newFailure(kind, refusal), nil
	}

	weight := min(d.summary.Size, b.config.MaxBytesInFlight)
	if err := b.handling.Acquire(waiting, weight); err != nil {
		return nil, err
	}
	defer b.handling.Release(weight)
	if err := d.lease.Context().Err(); err != nil {
		return nil, err
	}
	if watched {
		if err := d.presumeCrash(waiting); err != nil {
			return nil, err
		}
	}

	began := time.Now()
	f = d.attempt(d.lease.Context())
	if errors.Is(context.Cause(d.lease.Context()), transport.ErrLeaseLost) && time.Since(began) >= policy.LongRun {
		d.countLostLease(time.Since(began))
	}
	if f != nil && d.lease.Context().Err() != nil {
		return nil, f.err
	}
	if verdict = nil; f != nil && f.kind == policy.Unavailable {
		verdict = f.err
	}
	// Still alone: the next suspect must not kill the process before this.
	d.forgiveCrash()
	return f, nil
}

// settle acknowledges the message if step succeeds, and hands it back if not.
func (d *delivery) settle(step func(context.Context) error) {
	if step(d.lease.Context()) == nil {
		d.lease.Ack()
	} else {
		d.lease.Release()
	}
}

func (d *delivery) succeed(ctx context.Context) error {
	d.deleteCounter()
	return d.hold(ctx) // a duplicate may still need the blobs
}

func (d *delivery) hold(ctx context.Context) error {
	if d.summary.Folder.IsZero() {
		return nil
	}
	return d.persist(ctx, func() error { return d.ep.bus.ledger.Hold(ctx, d.summary.Folder, time.Now()) })
}

// persist repeats a step that the message cannot go on without, until it works
// or ctx ends. The message stays in hand, so no attempt is used up.
func (d *delivery) persist(ctx context.Context, step func() error) error {
	err := step()
	if err == nil {
		return nil
	}
	stalled := &d.ep.stats.stalled
	defer stalled.Add(-1)
	if stalled.Add(1) == 1 && ctx.Err() == nil {
		d.ep.logger.Warn("claimbus: messages are waiting for the store or the broker", "error", err)
	}
	for pauses := pause.Backoff(100*time.Millisecond, 15*time.Second); err != nil; err = step() {
		cause := err
		d.ep.stats.stalledBy.Store(&cause)
		if ended := errors.Join(pause.For(ctx, pauses.NextBackOff()), d.lease.Context().Err()); ended != nil {
			return ended
		}
	}
	return nil
}
