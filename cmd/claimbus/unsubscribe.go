package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/cmd/internal/cli"
)

type unsubscribeCommand struct {
	Queue string `arg:"" help:"The endpoint's queue."`
	Topic string `arg:"" help:"The topic that it no longer wants."`
	cli.Consent
}

func (*unsubscribeCommand) Help() string {
	return `Events that are in the queue stay. Take the topic out of the endpoint's Topics first: an endpoint that lists it subscribes again.

Examples:

    claimbus unsubscribe billing placed --transport amqp://broker --store s3://bucket/prefix`
}

type unsubscribed struct {
	Queue  string `json:"queue"`
	Topic  string `json:"topic"`
	DryRun bool   `json:"dryRun"`

	NotSubscribed bool `json:"notSubscribed,omitzero"`
}

func (c *unsubscribeCommand) Run(ctx context.Context, env *cli.Env) error {
	b, err := env.OpenBus(ctx, bus.Config{NoDeclare: true})
	if err != nil {
		return err
	}
	absent := c.notSubscribed(ctx, b.Transport())
	outcome := "would get no more events of"
	if !c.DryRun {
		if err := c.Confirm(ctx, fmt.Sprintf("Stop the events of %q from reaching %q?", c.Topic, c.Queue)); err != nil {
			return err
		}
		if err := b.Unsubscribe(ctx, c.Queue, c.Topic); err != nil {
			return err
		}
		outcome = "gets no more events of"
	}
	switch {
	case env.JSON:
		env.Out.JSON(unsubscribed{Queue: c.Queue, Topic: c.Topic, DryRun: c.DryRun, NotSubscribed: absent})
	case absent:
		env.Out.Line("The queue %s was not subscribed to the topic %s.", c.Queue, c.Topic)
	default:
		env.Out.Line("%s %s %s.", c.Queue, outcome, c.Topic)
	}
	return nil
}

// notSubscribed reports whether the broker says that there is no such
// subscription, as after a typo. It is false where the broker cannot tell.
func (c *unsubscribeCommand) notSubscribed(ctx context.Context, t transport.Transport) bool {
	lister, ok := t.(transport.SubscriberLister)
	if !ok {
		return false
	}
	route, err := t.Route(transport.Address{Name: c.Queue})
	if err != nil {
		return false
	}
	queues, err := lister.Subscribers(ctx, c.Topic)
	return err == nil && !slices.Contains(queues, route.Name)
}
