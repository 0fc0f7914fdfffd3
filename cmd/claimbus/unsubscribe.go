package main

import (
	"context"
	"fmt"

	"github.com/claimbus/claimbus/bus"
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
}

func (c *unsubscribeCommand) Run(ctx context.Context, env *cli.Env) error {
	b, err := env.OpenBus(ctx, bus.Config{NoDeclare: true})
	if err != nil {
		return err
	}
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
	if env.JSON {
		env.Out.JSON(unsubscribed{Queue: c.Queue, Topic: c.Topic, DryRun: c.DryRun})
	} else {
		env.Out.Line("%s %s %s.", c.Queue, outcome, c.Topic)
	}
	return nil
}
