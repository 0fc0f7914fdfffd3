package main

import (
	"context"
	"fmt"

	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/cmd/internal/cli"
)

type actionsCommand struct {
	Limit uint32 `placeholder:"N" default:"100" help:"Show the newest N, or all with 0 (default: ${default})."`
	cli.Existing
}

func (*actionsCommand) Help() string {
	return `Each replay, edit, archive, discard and erasure is kept for 90 days. --json has the messages' IDs.

Examples:

    claimbus actions
    claimbus actions --limit 0 --json`
}

func (c *actionsCommand) Run(ctx context.Context, env *cli.Env) error {
	cipher, err := env.Cipher()
	if err != nil {
		return err
	}
	store, err := c.OpenStore(ctx, env)
	if err != nil {
		return err
	}
	system, err := ops.New(ops.Config{Store: store, Cipher: cipher})
	if err != nil {
		return err
	}
	table, seen, unreadable := newActionTable(env.Out), 0, 0
	for action, err := range system.Actions(ctx) {
		switch {
		case err != nil && action.Time.IsZero():
			table.Flush()
			return err
		case err != nil:
			unreadable++
			env.Err.Line("unreadable: %s", err)
		case env.JSON:
			env.Out.JSON(action)
		default:
			table.add(action)
		}
		seen++
		if seen == int(c.Limit) {
			break
		}
	}
	table.Flush()
	if seen == 0 && !env.JSON {
		env.Out.Line("No actions.")
	}
	if unreadable > 0 {
		return fmt.Errorf("%s could not be read; encrypted ones need --keyset", cli.Count(unreadable, "record"))
	}
	return nil
}

type actionTable struct{ *cli.Table }

func newActionTable(out *cli.Printer) actionTable {
	return actionTable{out.Table("WHEN", "WHO", "ACTION", "OUTCOME", "WHAT")}
}

func (t actionTable) add(a ops.Action) {
	outcome := fmt.Sprintf("%d done", a.Done)
	switch {
	case a.Failed > 0:
		outcome += fmt.Sprintf(", %d failed", a.Failed)
	case a.Error != "":
		outcome += ", then an error"
	}
	if a.Finished.IsZero() {
		outcome += ", unfinished"
	}
	what := a.Selection
	if a.Done == 1 && len(a.Messages) == 1 {
		what = a.Messages[0].ID + ": " + what
	}
	t.Row(cli.Time(a.Time), a.By, a.Kind, outcome, shorten(what, 100))
}
