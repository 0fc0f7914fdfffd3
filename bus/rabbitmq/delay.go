package rabbitmq

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus/transport"
)

// delaySteps are the delays that have a queue. Only the head of a queue
// expires, so each queue holds one delay, and other delays take several hops.
// The default retries are steps, so only their jitter takes further hops.
var delaySteps = []time.Duration{
	time.Second, 2 * time.Second, 4 * time.Second, 8 * time.Second, 15 * time.Second, 30 * time.Second,
	time.Minute, 3 * time.Minute, 10 * time.Minute, time.Hour, 6 * time.Hour, 24 * time.Hour,
}

// DelaySteps implements [transport.DelayStepper].
func (t *Transport) DelaySteps() []time.Duration { return slices.Clone(delaySteps) }

// delayStep rounds a delay down to a step, or up to the first. No delay is zero.
func delayStep(delay time.Duration) time.Duration {
	if delay <= 0 {
		return 0
	}
	at, exact := slices.BinarySearch(delaySteps, delay)
	if exact {
		return delay
	}
	return delaySteps[max(at-1, 0)]
}

// standIns are the steps to use while a step's queue is out of service, best
// first. A shorter one costs hops, and a longer one makes the message late.
func standIns(step time.Duration) []time.Duration {
	const mostShorter, longest = 3, time.Minute
	at := slices.Index(delaySteps, step)
	others := slices.Clone(delaySteps[max(at-mostShorter, 0):at])
	slices.Reverse(others)
	for _, longer := range delaySteps[at+1:] {
		if longer <= longest {
			others = append(others, longer)
		}
	}
	return others
}

// sendDelayed goes round a delay queue that is silent, or for which the virtual
// host has no room.
func (t *Transport) sendDelayed(ctx context.Context, queue string, step time.Duration, msgs []transport.Outgoing, errs []error) {
	t.sendToStep(ctx, queue, step, msgs, errs)
	for _, other := range standIns(step) {
		sendAgain(msgs, errs, func(msgs []transport.Outgoing, errs []error) {
			t.sendToStep(ctx, queue, other, msgs, errs)
		}, errSilent, errQueueLimit)
	}
}

// sendToStep creates a delay queue when a message finds it missing, so there is
// no list of them to go stale.
func (t *Transport) sendToStep(ctx context.Context, queue string, step time.Duration, msgs []transport.Outgoing, errs []error) {
	name := delayQueueName(queue, step)
	t.publishWatched(ctx, name, msgs, errs)
	sendAgain(msgs, errs, func(msgs []transport.Outgoing, errs []error) {
		if err := t.createDelayQueue(ctx, queue, step, mayDeclare(msgs)); err != nil {
			transport.FailAll(errs, err)
			return
		}
		t.publishWatched(ctx, name, msgs, errs)
	}, transport.ErrNoRoute)
}

// publishWatched fails with errSilent where publish would hang, or would be
// rejected again and again.
func (t *Transport) publishWatched(ctx context.Context, queue string, msgs []transport.Outgoing, errs []error) {
	published := false
	silence := t.watch(ctx, queue, func(ctx context.Context) {
		t.publish(ctx, transport.Address{Name: queue}, msgs, errs)
		published = true
	})
	if !published {
		transport.FailAll(errs, silence)
		return
	}
	if slices.ContainsFunc(errs, func(err error) bool { return errors.Is(err, errRejected) }) {
		// A queue that is merely full still answers.
		if err := t.probe(ctx, queue); errors.Is(err, transport.ErrUnavailable) {
			silence = t.silent.add(queue)
		}
	}
	for i, err := range errs {
		if silence != nil && err != nil {
			errs[i] = unconfirmed(silence)
		}
	}
}

// createDelayQueue fails with [errors.ErrUnsupported] if it may not. The bus then
// sends the message at once, and its endpoint does the waiting.
func (t *Transport) createDelayQueue(ctx context.Context, queue string, step time.Duration, allowed bool) error {
	c, err := t.receiving.Get(ctx)
	if err != nil {
		return err
	}
	if err := c.withChannel(ctx, mainQueue(queue).find); err != nil && !errors.Is(err, transport.ErrDenied) {
		return err
	}
	delay := delayQueue(queue, step)
	if allowed {
		_, err = t.ensureQueue(ctx, c, delay)
	} else {
		err = c.withChannel(ctx, delay.find)
	}
	switch {
	case errors.Is(err, transport.ErrNoRoute):
		return fmt.Errorf("%w: the delay queue %q is missing, and declaring is turned off", errors.ErrUnsupported, delay.name)
	case errors.Is(err, transport.ErrDenied) && brokerError(err) != nil:
		return fmt.Errorf("%w: the delay queue %q is missing, and the user may not create it: %w", errors.ErrUnsupported, delay.name, brokerError(err))
	}
	return err
}

const helperInfix = ".claimbus-delay."

func isHelperQueue(name string) bool { return strings.Contains(name, helperInfix) }

func delayQueueName(queue string, step time.Duration) string {
	return helperQueueName(queue, fmt.Sprintf("%ds", step/time.Second))
}

// helperQueueName names a queue that serves another.
func helperQueueName(queue, purpose string) string {
	const longest = 100 // with the suffix, within longestNonASCIIName
	if len(queue) > longest {
		digest := sha256.Sum256([]byte(queue))
		queue = fmt.Sprintf("%s~%x", strings.ToValidUTF8(queue[:longest-32], ""), digest[:12])
	}
	return queue + helperInfix + purpose
}

// delayQueue hands its messages to queue when they expire, and keeps each until
// that queue has confirmed it.
func delayQueue(queue string, step time.Duration) quorumQueue {
	return quorumQueue{name: delayQueueName(queue, step), args: amqp.Table{
		"x-queue-type":              "quorum",
		"x-message-ttl":             step.Milliseconds(),
		"x-dead-letter-exchange":    "",
		"x-dead-letter-routing-key": queue,
		"x-dead-letter-strategy":    "at-least-once",
		"x-overflow":                "reject-publish", // at-least-once needs it
	}}
}
