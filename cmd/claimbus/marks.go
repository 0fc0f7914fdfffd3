package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/claimbus/claimbus/cmd/internal/cli"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/layout"
	"github.com/claimbus/claimbus/internal/ledger"
)

type marksCommands struct {
	List   marksListCommand `cmd:"" help:"List who reads each queue and topic, and when they last caught up."`
	Forget forgetCommand    `cmd:"" help:"Stop keeping blobs for a reader that is retired."`
	Adopt  adoptCommand     `cmd:"" help:"Take over the messages that were sent with another store."`
}

type marksListCommand struct{ cli.Existing }

func (*marksListCommand) Help() string {
	return `A blob that is newer than a mark on its destination stays, even past its retention.

Examples:

    claimbus marks list
    claimbus marks list --json`
}

func (c *marksListCommand) Run(ctx context.Context, env *cli.Env) error {
	store, err := c.OpenStore(ctx, env)
	if err != nil {
		return err
	}
	marks, err := ledger.New(store, nil).Marks(ctx, "")
	if len(marks) == 0 && err != nil {
		return err
	}
	table := env.Out.Table("DESTINATION", "HOLDER", "CAUGHT UP", "BROKER")
	for _, m := range marks {
		if m.ReplacedIn(marks) {
			continue
		}
		if env.JSON {
			env.Out.JSON(m)
		} else {
			table.Row(m.Destination, m.Holder, cli.Ago(m.CaughtUp), m.Broker.Name)
		}
	}
	if table.Flush() == 0 && !env.JSON {
		env.Out.Line("No marks.")
	}
	return err
}

type forgetCommand struct {
	Destination string `arg:"" help:"As marks list shows it, such as topic.paid."`
	Holder      string `arg:"" help:"As marks list shows it, such as queue.billing."`
	cli.Consent
	cli.Existing
}

func (*forgetCommand) Help() string {
	return `The janitor then deletes the blobs that only this mark kept. Messages that still name them become dead letters with no payload.

Examples:

    claimbus marks forget topic.paid queue.old-billing
    claimbus marks forget queue.imports queue.imports --yes`
}

type forgottenMark struct {
	ledger.Mark
	Held   janitor.Amount `json:"held"` // past its retention
	DryRun bool           `json:"dryRun"`
}

func (c *forgetCommand) Run(ctx context.Context, env *cli.Env) error {
	to, ok := layout.ParseDestination(c.Destination)
	if !ok {
		return cli.Usagef("%q is not a destination such as queue.orders or topic.paid: see claimbus marks list", c.Destination)
	}
	store, err := c.OpenStore(ctx, env)
	if err != nil {
		return err
	}
	records, gone := ledger.New(store, nil), forgottenMark{DryRun: c.DryRun}
	gone.Mark, err = findMark(ctx, env, records, to, ledger.Holder(c.Holder))
	if err != nil {
		return err
	}
	report, err := janitor.Sweep(ctx, store, janitor.Config{DryRun: true})
	if err != nil {
		env.Err.Line("It may keep more than is shown: %s", err)
	}
	for _, h := range report.Holders {
		if h.Destination == to && h.Mark == gone.Holder {
			gone.Held = h.Held
		}
	}
	person := env.Out
	if env.JSON {
		person = env.Err
	}
	person.Line("The mark of %s on %s (caught up: %s) keeps %s past retention.", gone.Holder, to, cli.Ago(gone.CaughtUp), cli.Amount(gone.Held, "blob"))
	if !c.DryRun {
		if err := c.Confirm(ctx, "Forget it, so that these and later blobs can be deleted unread?"); err != nil {
			return err
		}
		if err := records.ForgetMark(ctx, to, gone.Holder); err != nil {
			return err
		}
		person.Line("Forgotten.")
	}
	if env.JSON {
		env.Out.JSON(gone)
	}
	return nil
}

// findMark goes on past a corrupt mark, which only forgetting can remove.
func findMark(ctx context.Context, env *cli.Env, records *ledger.Ledger, to databus.Destination, holder ledger.Holder) (ledger.Mark, error) {
	marks, err := records.Marks(ctx, to)
	for _, m := range marks {
		if m.Holder == holder {
			return m, nil
		}
	}
	if errors.Is(err, databus.ErrCorrupt) {
		env.Err.Line("%s", err)
		return ledger.Mark{Destination: to, Holder: holder}, nil
	} else if err != nil {
		return ledger.Mark{}, err
	}
	return ledger.Mark{}, fmt.Errorf("%q has no mark on %s: see claimbus marks list", holder, to)
}

type adoptCommand struct {
	ID string `arg:"" name:"store-id" help:"As the endpoint's error names it."`
	cli.Consent
	cli.Existing
}

func (*adoptCommand) Help() string {
	return `Endpoints make a message wait if it was sent with another store. After this, they look for its blobs in this store, and make it a dead letter if they are missing.
Use it if the other store is lost, or if only its blobs were copied. A whole copy needs no command.

Examples:

    claimbus marks adopt old-bucket-claimbus-k3v7q2xw5a`
}

func (c *adoptCommand) Run(ctx context.Context, env *cli.Env) error {
	store, err := c.OpenStore(ctx, env)
	if err != nil || c.DryRun {
		return err
	}
	if err := c.Confirm(ctx, "Adopt it, so that its messages become dead letters unless their blobs are here?"); err != nil {
		return err
	}
	if err := ledger.New(store, nil).AdoptStore(ctx, c.ID); err != nil {
		return err
	}
	env.Err.Line("Adopted.")
	return nil
}

// queueName undoes databus.Queue for a holder, unless that had to cut the name.
func queueName(destination databus.Destination) (string, bool) {
	destination = databus.Destination(ledger.Holder(destination).Base())
	name, whole := destination.Name()
	return name, whole && !destination.IsTopic()
}
