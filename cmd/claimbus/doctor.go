package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/cmd/internal/cli"
)

type doctorCommand struct {
	Queues     []string     `arg:"" optional:"" name:"queue" help:"Queues whose settings to check, besides those that have a mark."`
	Ordered    []string     `sep:"none" placeholder:"QUEUE" help:"A queue whose endpoint is Ordered, to check that it can keep order. May be repeated."`
	NoDeclare  bool         `help:"Create nothing on the broker, and so skip the round trip."`
	StaleAfter cli.Duration `placeholder:"D" default:"7d" help:"Warn of a reader that is behind, or shows no life, for longer (default: ${default})."`
	Timeout    cli.Duration `placeholder:"D" default:"30s" help:"The longest wait for each check (default: ${default})."`
	cli.Existing
}

func (*doctorCommand) Help() string {
	return `The round trip uses a queue of its own, claimbus-doctor-*, and removes it. No other queue is read from.
It exits with 1 if a check fails or a setting would drop data.

Examples:

    claimbus doctor --transport amqp://broker --store s3://bucket/prefix
    claimbus doctor orders scans --no-declare --json`
}

func (c *doctorCommand) Run(ctx context.Context, env *cli.Env) error {
	existing := cli.Existing{AllowEmpty: c.AllowEmpty || env.Embedded}
	if !existing.AllowEmpty && env.Transport != "" {
		if err := cli.CheckExists(env.Transport); err != nil {
			return fmt.Errorf("%w: check --transport, or pass --allow-empty if it is new", err)
		}
	}
	opening, cancel := context.WithTimeout(ctx, c.Timeout.Duration)
	defer cancel()
	store, err := existing.OpenStore(opening, env)
	if err != nil {
		return err
	}
	b, err := env.OpenBus(ctx, bus.Config{Store: store, Retention: time.Hour, NoDeclare: c.NoDeclare})
	if err != nil {
		return err
	}
	config := ops.DoctorConfig{
		Queues: c.Queues, Ordered: c.Ordered, NoDeclare: c.NoDeclare, StaleAfter: c.StaleAfter.Duration, Timeout: c.Timeout.Duration,
	}
	failures, err := ops.Of(b).Doctor(ctx, config, func(check ops.Check) { printCheck(env, check) })
	if failures > 0 {
		return errors.Join(fmt.Errorf("%s failed", cli.Count(failures, "check")), err)
	}
	return err
}

func printCheck(env *cli.Env, c ops.Check) {
	c.Detail = cli.Redact(c.Detail)
	if env.JSON {
		env.Out.JSON(c)
		return
	}
	const margin = "         "
	env.Out.Line("%-8s %s: %s", c.Verdict, c.Check, cli.Escaped(cli.Indent(c.Detail, margin)))
	if c.Fix != "" {
		env.Out.Line("%sFix: %s", margin, cli.Escaped(cli.Indent(c.Fix, margin+"  ")))
	}
}
