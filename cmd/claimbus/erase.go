package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/claimbus/claimbus/cmd/internal/cli"
	"github.com/claimbus/claimbus/databus/janitor"
)

type eraseCommand struct {
	IDs           []string `arg:"" name:"id" help:"The ID of a message, a batch item or an early upload."`
	KeepForwarded bool     `help:"Spare the messages that were sent on with a copy of these blobs, and their replies."`
	cli.Consent
	cli.Existing
}

const outOfReach = `Out of reach: messages that are still in a broker, an outbox or a spool; what a bucket keeps of deleted objects (versions, soft delete, replicas); and backups.`

func (*eraseCommand) Help() string {
	return `Shows the messages' blobs, dead and archived letters and counters, asks, and deletes them, even if they are still needed.

` + outOfReach + `

Examples:

    claimbus erase 019b7f3e-6c1a-7d52-9a41-3f0e8c2b7d15 --store s3://bucket/prefix --dry-run
    claimbus erase order-17 order-18 --store s3://bucket/prefix --yes`
}

type erasure struct {
	janitor.Plan
	janitor.Erased
	DryRun bool `json:"dryRun"`
}

func (c *eraseCommand) Run(ctx context.Context, env *cli.Env) error {
	if slices.Contains(c.IDs, "") {
		return cli.Usagef("an ID is empty")
	}
	cipher, err := env.Cipher()
	if err != nil {
		return err
	}
	store, err := c.OpenStore(ctx, env)
	if err != nil {
		return err
	}
	plan, err := janitor.PlanErase(ctx, store, janitor.Selection{IDs: c.IDs, KeepForwarded: c.KeepForwarded})
	if err != nil {
		return err
	}
	if !env.JSON {
		showPlan(env.Out, plan)
	} else if !c.DryRun && !c.Yes {
		showPlan(env.Err, plan)
	}

	result := erasure{Plan: plan, DryRun: c.DryRun}
	if !c.DryRun && plan.Total().Count > 0 {
		if err := c.Confirm(ctx, fmt.Sprintf("Erase %s for good?", cli.Amount(plan.Total(), "object"))); err != nil {
			return err
		}
		result.Erased, err = janitor.Erase(ctx, store, plan, janitor.EraseOptions{Cipher: cipher})
	}
	switch {
	case env.JSON:
		env.Out.JSON(result)
	case c.DryRun:
		env.Out.Line("%s would be erased.", cli.Amount(plan.Total(), "object"))
	default:
		env.Out.Line("%s erased.", cli.Amount(result.Deleted, "object"))
	}
	if result.Unrecorded != "" {
		env.Err.Line("The erasure was not recorded: %s", cli.Redact(result.Unrecorded))
	}
	return err
}

func showPlan(out *cli.Printer, plan janitor.Plan) {
	for _, m := range plan.Messages {
		switch {
		case len(m.Objects) == 0 && m.Forwarded:
		case len(m.Objects) == 0:
			out.Line("%s: the store has nothing of it. It was small, has expired, or is misspelt.", m.ID)
		case m.Forwarded:
			out.Line("%s, forwarded or answered as another message:", m.ID)
		case m.WholeBatch:
			out.Line("%s, with ALL OTHER ITEMS of its batch:", m.ID)
		default:
			out.Line("%s:", m.ID)
		}
		table := out.Table()
		for _, o := range m.Objects {
			table.Row("", o.Kind, cli.Bytes(o.Bytes), o.Key)
		}
		table.Flush()
	}
	out.Line("%s", outOfReach)
}
