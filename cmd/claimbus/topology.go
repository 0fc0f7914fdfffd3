package main

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/cmd/internal/cli"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

type topologyCommand struct {
	Queue   string   `arg:"" help:"The endpoint's queue."`
	Topics  []string `name:"topic" sep:"none" placeholder:"TOPIC" help:"A topic that it subscribes to. May be repeated."`
	Ordered bool     `help:"The endpoint is Ordered."`
	NoMarks bool     `help:"Write nothing to the store."`
}

func (*topologyCommand) Help() string {
	return `It does not connect to the broker, and needs no store.
If a store is named, it gives the queue a mark on each topic, so that blobs are kept until the endpoint has first run.

Examples:

    claimbus topology orders --topic paid --transport amqp://broker --store s3://bucket/prefix
    claimbus topology orders --transport postgres://db/shop --json | jq -r .settings.sql`
}

func (c *topologyCommand) Run(ctx context.Context, env *cli.Env) error {
	t, err := env.OpenTransport(ctx)
	if err != nil {
		return err
	}
	resources, err := c.plan(t)
	if err != nil {
		return err
	}
	for _, resource := range resources {
		if env.JSON {
			env.Out.JSON(resource)
			continue
		}
		env.Out.Line("%s %s", resource.Kind, resource.Name)
		for _, name := range slices.Sorted(maps.Keys(resource.Settings)) {
			env.Out.Line("  %s: %s", name, cli.Escaped(cli.Indent(resource.Settings[name], "    ")))
		}
	}
	if len(c.Topics) == 0 || c.NoMarks || env.Embedded {
		return nil
	}
	// What it printed is of use either way, and scripts may have no access to the store.
	if err := c.markTopics(ctx, env, t); err != nil {
		env.Err.Line("Until the endpoint has first run, its topics' blobs may go after their retention. To keep them, repeat this with the store: %s", cli.Redact(err.Error()))
	} else {
		env.Err.Line("The store now keeps these topics' blobs for the queue. To undo that: claimbus marks forget")
	}
	return nil
}

var errNoOrder = errors.New("this transport cannot keep order")

func (c *topologyCommand) plan(t transport.Transport) ([]transport.Resource, error) {
	if _, ok := t.(transport.Orderer); c.Ordered && !ok {
		return nil, errNoOrder
	}
	if planner, ok := t.(transport.OrderPlanner); c.Ordered && ok {
		return planner.OrderedTopology(c.Queue, c.Topics)
	}
	planner, ok := t.(transport.Planner)
	if !ok {
		return nil, errors.New("this transport cannot describe its topology")
	}
	return planner.Topology(c.Queue, c.Topics)
}

func (c *topologyCommand) markTopics(ctx context.Context, env *cli.Env, t transport.Transport) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	store, err := cli.Existing{AllowEmpty: true}.OpenStore(ctx, env)
	if err != nil {
		return err
	}
	queue, err := t.Route(transport.Address{Name: c.Queue})
	if err != nil {
		return err
	}
	for _, name := range c.Topics {
		topic, err := t.Route(transport.Address{Name: name, Topic: true})
		if err != nil {
			return err
		}
		if err := ledger.New(store, nil).EnsureMark(ctx, databus.Topic(topic.Name), ledger.Holder(databus.Queue(queue.Name))); err != nil {
			return err
		}
	}
	return nil
}
