package bus

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/claimbus/claimbus/bus/internal/policy"
	"github.com/claimbus/claimbus/bus/internal/send"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/ledger"
	"github.com/claimbus/claimbus/internal/pause"
)

// longestInHand is how long a retry waits in this process on a queue that
// cannot delay, before it goes round through the queue.
const longestInHand = 5 * time.Minute

// recover sends a delayed copy of a failed message, or makes it a dead letter.
// The original is acknowledged only after that.
func (d *delivery) recover(ctx context.Context, f *failure) error {
	ep, attempt := d.ep, policy.Attempt(d.state, d.counter)
	decision, err := d.decide(ctx, f)
	if err != nil {
		return err
	}
	if decision.Letter != "" {
		return d.bury(ctx, f, decision)
	}
	d.state = decision.State
	if buried, err := d.requeueOrBury(ctx, f.text); buried || err != nil {
		return err
	}
	if f.kind == policy.Failed {
		ep.stats.retried.Add(1)
	} else {
		ep.stats.deferred.Add(1)
	}
	ep.logger.Warn("claimbus: a message failed and will be tried again",
		"id", d.envelope.ID, "attempt", attempt, "due", d.state.Due, "error", f.text)
	return nil
}

// decide counts the failure in the store, and says what follows it.
func (d *delivery) decide(ctx context.Context, f *failure) (policy.Decision, error) {
	// Duplicates tend to fail together, and each must see the other's count.
	turn := d.ep.counting[xxh3.HashString(d.lease.ID)%uint64(len(d.ep.counting))]
	if err := turn.Acquire(ctx, 1); err != nil {
		return policy.Decision{}, err
	}
	defer turn.Release(1)
	if err := d.readCounter(ctx); err != nil {
		return policy.Decision{}, err
	}
	input := policy.Failure{
		Kind: f.kind, Error: f.text, Time: f.time, State: d.state, Counter: d.counter,
		Seen: d.seen, Redelivered: d.lease.Redelivered, Jitter: rand.Float64(),
	}
	if !d.summary.Folder.IsZero() {
		input.BlobsExpire = d.summary.Folder.Expires()
	}
	decision := d.ep.rules.Decide(input)
	d.counter = decision.Counter
	// A message that came with no ID is counted under its new one from now on.
	if d.lease.ID == "" || decision.Letter != "" && !d.counter.Duplicated {
		return decision, nil
	}
	return decision, d.persist(ctx, func() error { return d.writeCounter(ctx) })
}

// postpone sends a message that came early round again.
func (d *delivery) postpone(ctx context.Context) error {
	_, err := d.requeueOrBury(ctx, "it is not due yet")
	return err
}

// requeueOrBury sends a copy of the message to the endpoint's own queue, for
// when it is due. If the broker can never take that, it makes a dead letter.
func (d *delivery) requeueOrBury(ctx context.Context, why string) (buried bool, err error) {
	if err := waitFor(ctx, d.ep.bus.recoveryLimit); err != nil {
		return false, err
	}
	copied := send.Message{Envelope: d.envelope, Folder: d.summary.Folder, Due: d.state.Due, Class: send.Recovery}
	enqueue := func() error {
		copied.Envelope.Headers = d.state.Apply(d.envelope.Headers) // a copy for the route to own
		return d.ep.route.Enqueue(ctx, copied).Wait(ctx)
	}
	var refusal error
	err = d.persist(ctx, func() error {
		err := enqueue()
		if errors.Is(err, errors.ErrUnsupported) {
			// If the endpoint stops first, the copy goes now and waits at the next one.
			_ = pause.For(d.lease.Intake(), min(time.Until(d.state.Due), longestInHand))
			copied.Undelayed = true
			err = enqueue()
		}
		if err != nil && ctx.Err() == nil && !isOutage(err) && !errors.Is(err, ErrNoRoute) {
			refusal, err = err, nil
		}
		return err
	})
	if refusal == nil {
		return false, err
	}
	f := newFailure(policy.Unsendable, fmt.Errorf("%s; and it cannot be sent again: %w", why, refusal))
	return true, d.bury(ctx, f, policy.Decision{Letter: ledger.Dead, Reason: f.kind})
}

// bury makes the message a dead letter.
func (d *delivery) bury(ctx context.Context, f *failure, decision policy.Decision) error {
	ep := d.ep
	host, _ := os.Hostname()
	letter := ledger.Letter{
		ID: d.envelope.ID, Type: d.envelope.Type, Queue: ep.queue, Topic: d.state.Topic,
		State: decision.Letter, Time: f.time.UTC(), Reason: string(decision.Reason), Error: f.text,
		Attempts: d.counter.Attempts, Failures: d.counter.Failures, Stack: policy.Shorten(f.stack),
		Host: host, TraceID: traceID(d.envelope.Headers),
	}
	key := ledger.LetterKey{Identity: ledger.Identify(ep.route.Destination, &d.envelope, d.state.Generation), Folder: d.summary.Folder}
	// A counter must survive the loss of headers, but a letter must not replace
	// one that differs in them.
	key.Digest = databus.Digest(fmt.Appendf(nil, "%s %q %q", key.Digest, d.state.Topic, wire.UserHeaders(d.envelope.Headers)))
	if err := waitFor(ctx, ep.bus.recoveryLimit); err != nil {
		return err
	}
	if err := d.persist(ctx, func() error { return ep.bus.ledger.PutLetter(ctx, key, letter, &d.envelope) }); err != nil {
		return err
	}
	if err := d.hold(ctx); err != nil {
		return err
	}
	ep.stats.deadLettered.Add(1)
	ep.logger.Error("claimbus: a message is a dead letter", "id", letter.ID, "state", letter.State, "reason", letter.Reason, "error", letter.Error)
	// The counter must be there to stop other copies, and this one if it comes
	// back for want of the acknowledgement.
	if !d.counter.Duplicated && d.lease.AckAndWait() == nil {
		d.deleteCounter()
	}
	return nil
}

// traceID reads a W3C trace context: version-trace-parent-flags.
func traceID(headers map[string]string) string {
	if fields := strings.SplitN(headers["traceparent"], "-", 4); len(fields) == 4 && len(fields[1]) == 32 {
		return fields[1]
	}
	return ""
}
