package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

// Send implements [transport.Transport].
func (t *Transport) Send(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	if err := checkNames(to.Name); err != nil {
		transport.FailAll(errs, err)
		return
	}
	switch {
	case to.Topic:
		t.sendToTopic(ctx, to, msgs, errs)
	case slices.ContainsFunc(msgs, func(m transport.Outgoing) bool { return m.Delay > 0 }):
		t.sendByStep(ctx, to, msgs, errs)
	default:
		t.sendNow(ctx, to, msgs, errs)
	}
}

// sendNow has no other queue to turn to, so it goes on trying one that is silent.
// It only finds that out, for Ping and for the sender's error.
func (t *Transport) sendNow(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	slow := time.AfterFunc(slowAnswer, func() {
		if errors.Is(t.probe(ctx, to.Name), errSilent) {
			_ = t.silent.add(to.Name)
		}
	})
	t.publish(ctx, to, msgs, errs)
	if slow.Stop() {
		return
	}
	silence := t.silent.check(to.Name)
	for i, err := range errs {
		if err != nil && silence != nil {
			errs[i] = fmt.Errorf("%w (%w)", err, silence)
		}
	}
}

func (t *Transport) sendToTopic(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	t.publish(ctx, to, msgs, errs)
	missing := false
	for i, err := range errs {
		if errors.Is(err, transport.ErrNoRoute) {
			errs[i] = transport.ErrNoSubscriber
			missing = true
		}
	}
	if missing && mayDeclare(msgs) {
		// This only spares later sends a closed channel each.
		_ = t.ensureExchange(ctx, exchange(to.Name))
	}
}

// mayDeclare reports whether a send of msgs may create what it needs.
func mayDeclare(msgs []transport.Outgoing) bool {
	return !slices.ContainsFunc(msgs, func(m transport.Outgoing) bool { return m.NoDeclare })
}

// sendByStep gives each delay queue a channel of its own, because a silent
// queue holds up all that follows on its channel.
func (t *Transport) sendByStep(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	places := map[time.Duration][]int{}
	for i := range msgs {
		step := delayStep(msgs[i].Delay)
		places[step] = append(places[step], i)
	}
	var all sync.WaitGroup
	for step, places := range places {
		all.Go(func() {
			sendPart(msgs, errs, places, func(msgs []transport.Outgoing, errs []error) {
				if step == 0 {
					t.publish(ctx, to, msgs, errs)
				} else {
					t.sendDelayed(ctx, to.Name, step, msgs, errs)
				}
			})
		})
	}
	all.Wait()
}

// sendFunc sends a batch, and sets every one of errs.
type sendFunc func(msgs []transport.Outgoing, errs []error)

// sendPart sends the messages at some places of a batch. A message whose earlier
// outcome was unknown keeps that doubt if it fails again.
func sendPart(msgs []transport.Outgoing, errs []error, places []int, send sendFunc) {
	part, results := make([]transport.Outgoing, len(places)), make([]error, len(places))
	for n, i := range places {
		part[n] = msgs[i]
	}
	send(part, results)
	for n, i := range places {
		err := results[n]
		if err != nil && errors.Is(errs[i], transport.ErrOutcomeUnknown) && !errors.Is(err, transport.ErrOutcomeUnknown) {
			err = fmt.Errorf("%w: %w", transport.ErrOutcomeUnknown, err)
		}
		errs[i] = err
	}
}

// sendAgain sends the messages that failed with one of the causes.
func sendAgain(msgs []transport.Outgoing, errs []error, send sendFunc, causes ...error) {
	var places []int
	for i, err := range errs {
		if slices.ContainsFunc(causes, func(cause error) bool { return errors.Is(err, cause) }) {
			places = append(places, i)
		}
	}
	if len(places) > 0 {
		sendPart(msgs, errs, places, send)
	}
}

// publish sets every one of errs. A confirm counts only once the queue that
// gave it must have been saved.
func (t *Transport) publish(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	for len(msgs) > 0 {
		p, err := t.takePublisher(ctx)
		if err != nil {
			transport.FailAll(errs, err)
			return
		}
		c, began := p.conn, time.Now()
		n := p.publish(ctx, to, msgs, errs)
		p.release()
		t.awaitDurable(ctx, c, to, began, errs[:n])
		msgs = msgs[n:]
		errs = errs[n:]
	}
}

// awaitDurable takes back the successes in errs if their queue may be lost.
func (t *Transport) awaitDurable(ctx context.Context, c *connection, to transport.Address, began time.Time, errs []error) {
	if slices.ContainsFunc(errs, isUnrouted) {
		t.seen.missed(to)
	}
	if !slices.Contains(errs, nil) {
		return
	}
	err := t.seen.awaitSaved(ctx, c, to, began)
	if err == nil {
		return
	}
	for i := range errs {
		if errs[i] == nil {
			errs[i] = fmt.Errorf("%w: RabbitMQ confirmed it, but %v may be too new to have been saved: %w", transport.ErrOutcomeUnknown, to, err)
		}
	}
}

func isUnrouted(err error) bool {
	return errors.Is(err, transport.ErrNoRoute) || errors.Is(err, transport.ErrNoSubscriber)
}
