package main

import (
	"context"
	"errors"
	"strings"

	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/cmd/internal/cli"
)

type usageCommand struct{ cli.Existing }

func (*usageCommand) Help() string {
	return `It lists every blob, and needs no broker and no keyset.

Examples:

    claimbus usage --store s3://bucket/prefix
    claimbus usage --json`
}

func (c *usageCommand) Run(ctx context.Context, env *cli.Env) error {
	store, err := c.OpenStore(ctx, env)
	if err != nil {
		return err
	}
	system, err := ops.New(ops.Config{Store: store})
	if err != nil {
		return err
	}
	progress := newFolderProgress()
	usage, err := system.Usage(ctx, progress.ofUsage)
	progress.clear()
	if err != nil {
		return err
	}
	if env.JSON {
		env.Out.JSON(usage)
	} else {
		printUsage(env.Out, usage)
	}
	if !usage.Complete {
		return errors.New("the amounts may be too low:\n" + strings.Join(usage.Errors, "\n"))
	}
	return nil
}

func printUsage(out *cli.Printer, u ops.Usage) {
	out.Line("Stored: %s, %s and %s",
		cli.Amount(u.Blobs, "blob"), cli.Amount(u.DeadLetters, "dead letter"), cli.Amount(u.ArchivedLetters, "archived letter"))
	for _, d := range u.Destinations {
		kind := "queue"
		if d.Topic {
			kind = "topic"
		}
		out.Line("\n%s %s: %s", kind, d.Name, cli.Amount(d.Blobs, "blob"))
		if d.Deletable.Count > 0 {
			out.Line("  %s at the janitor's next run", freed(d.Deletable))
		}
		for _, e := range d.Expiries {
			out.Line("  %s after %s, if no longer needed", freed(e.Amount), e.By.Format("2006-01-02 15:04 MST"))
		}
		if d.Held.Count > 0 {
			out.Line("  %s held past retention:", cli.Amount(d.Held, "blob"))
		}
		for _, h := range d.Holders {
			out.Line("    %s by %s", cli.Amount(h.Held, "blob"), ops.DescribeHolder(h))
		}
	}
}

func freed(a ops.Amount) string { return cli.Amount(a, "blob") + " to be freed" }
