package main

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/cli"
)

type topologyCommand struct {
	Queue  string   `arg:"" help:"The endpoint's queue."`
	Topics []string `name:"topic" sep:"none" placeholder:"TOPIC" help:"A topic that it subscribes to. May be repeated."`
}

func (*topologyCommand) Help() string {
	return `It does not connect to the broker, and needs no store.

Examples:

    claimbus topology orders --topic paid --transport amqp://broker
    claimbus topology orders --transport postgres://db/shop --json | jq -r .settings.sql`
}

func (c *topologyCommand) Run(ctx context.Context, env *cli.Env) error {
	t, err := env.OpenTransport(ctx)
	if err != nil {
		return err
	}
	planner, ok := t.(transport.Planner)
	if !ok {
		return errors.New("this transport cannot describe its topology")
	}
	resources, err := planner.Topology(c.Queue, c.Topics)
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
	return nil
}
