package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

// Send implements [transport.Transport].
func (t *Transport) Send(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	if err := checkNames(to.Name); err != nil {
		transport.FailAll(errs, err)
		return
	}
	t.publish(ctx, to, msgs, errs)
	t.republishUnrouted(ctx, to, msgs, errs)

	saved := map[string]error{}
	for i, err := range errs {
		switch {
		case to.Topic && errors.Is(err, transport.ErrNoRoute):
			errs[i] = transport.ErrNoSubscriber // there is no exchange
		case !to.Topic && err == nil:
			_, queue := destination(to, msgs[i].Delay)
			err, known := saved[queue]
			if !known {
				err = t.awaitSaved(ctx, queue)
				saved[queue] = err
			}
			if err != nil {
				errs[i] = unconfirmed(err)
			}
		}
	}
}

// republishUnrouted creates a delay queue or an exchange when a message finds
// it missing, so there is no list of them to go stale.
func (t *Transport) republishUnrouted(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	var again []transport.Outgoing
	var places []int
	created := map[time.Duration]error{}
	for i, err := range errs {
		if !errors.Is(err, transport.ErrNoRoute) || (!to.Topic && msgs[i].Delay <= 0) {
			continue
		}
		step := delayStep(msgs[i].Delay)
		if _, tried := created[step]; !tried {
			created[step] = t.createRoute(ctx, to, step)
		}
		if created[step] == nil {
			again, places = append(again, msgs[i]), append(places, i)
		} else if !to.Topic {
			errs[i] = created[step]
		}
	}
	results := make([]error, len(again))
	t.publish(ctx, to, again, results)
	for n, i := range places {
		errs[i] = results[n]
	}

}

// createRoute creates a topic's exchange, which spares later sends a closed
// channel each, or a queue's delay queue.
func (t *Transport) createRoute(ctx context.Context, to transport.Address, step time.Duration) error {
	if to.Topic {
		return t.ensureExchange(ctx, exchange(to.Name))
	}
	if err := t.control(ctx, mainQueue(to.Name).find); err != nil {
		return err
	}
	delay := delayQueue(to.Name, step)
	err := t.ensureQueue(ctx, delay)
	if errors.Is(err, transport.ErrNoRoute) {
		return fmt.Errorf("%w: the delay queue %q is missing, and declaring is turned off", errors.ErrUnsupported, delay.name)
	}
	return err
}

// publish sets every one of errs.
func (t *Transport) publish(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	for len(msgs) > 0 {
		p, err := t.takePublisher(ctx)
		if err != nil {
			transport.FailAll(errs, err)
			return
		}
		n := p.publish(ctx, to, msgs, errs)
		p.release()
		msgs, errs = msgs[n:], errs[n:]
	}
}
