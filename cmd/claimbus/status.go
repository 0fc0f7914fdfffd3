package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/claimbus/claimbus/cmd/internal/cli"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/ledger"
)

type statusCommand struct {
	MaxDead       uint32       `placeholder:"N" help:"Alert above this many dead letters (default: 0)."`
	MaxHeld       cli.Size     `placeholder:"SIZE" help:"Alert if more than this is held past its retention."`
	JanitorWithin cli.Duration `placeholder:"D" default:"26h" help:"Alert if the janitor has not run for this long (default: ${default})."`
	cli.Existing
}

func (*statusCommand) Help() string {
	return `It only reads, needs no broker and no keyset, and exits with 1 if there is an alert.

Examples:

    claimbus status --store s3://bucket/prefix
    claimbus status --max-dead 100 --max-held 50GiB --janitor-within 3h --json`
}

type status struct {
	Alerts           []string         `json:"alerts"`
	DeadLetters      janitor.Amount   `json:"deadLetters"`
	OldestDeadLetter time.Time        `json:"oldestDeadLetter,omitzero"`
	ArchivedLetters  janitor.Amount   `json:"archivedLetters"`
	Held             janitor.Amount   `json:"held"`
	Holders          []janitor.Holder `json:"holders"`
	Deletable        janitor.Amount   `json:"deletable"`
	LastSweep        *ledger.Sweep    `json:"lastSweep"`
}

func (c *statusCommand) Run(ctx context.Context, env *cli.Env) error {
	store, err := c.OpenStore(ctx, env)
	if err != nil {
		return err
	}
	report, _ := janitor.Sweep(ctx, store, janitor.Config{DryRun: true}) // its errors are in the report
	if err := ctx.Err(); err != nil {
		return err
	}
	s := status{
		Alerts: append([]string{}, report.Errors...), DeadLetters: report.DeadLetters, OldestDeadLetter: report.OldestDeadLetter,
		ArchivedLetters: report.ArchivedLetters, Held: report.Held, Holders: report.Holders, Deletable: report.Deleted.Blobs,
	}
	records := ledger.New(store, nil)
	s.Alerts = append(s.Alerts, mixUps(ctx, records)...)
	if last, found, err := records.LastSweep(ctx); err != nil {
		s.Alerts = append(s.Alerts, err.Error())
	} else if found {
		s.LastSweep = &last
	}
	s.Alerts = append(s.Alerts, c.alerts(s, env.Embedded)...)
	if env.JSON {
		env.Out.JSON(s)
	} else {
		s.print(env.Out, report)
	}
	if len(s.Alerts) > 0 {
		return errors.New(cli.Count(len(s.Alerts), "alert"))
	}
	return nil
}

// mixUps finds a second store or a second broker.
func mixUps(ctx context.Context, records *ledger.Ledger) (alerts []string) {
	if err := records.Refusal(ctx); err != nil {
		alerts = append(alerts, err.Error())
	}
	marks, _ := records.Marks(ctx, "") // the sweep reports those that matter and cannot be read
	latest := map[ledger.Mark]ledger.Mark{}
	readerOf := func(m ledger.Mark) ledger.Mark {
		return ledger.Mark{Destination: m.Destination, Holder: m.Holder.Base()}
	}
	for _, m := range marks {
		if other, found := latest[readerOf(m)]; m.Broker.ID != "" && (!found || m.CaughtUp.After(other.CaughtUp)) {
			latest[readerOf(m)] = m
		}
	}
	for _, m := range marks {
		if err := m.Foreign(latest[readerOf(m)].Broker); err != nil {
			alerts = append(alerts, err.Error())
		}
	}
	return alerts
}

func (c *statusCommand) alerts(s status, sweepsItself bool) (alerts []string) {
	if s.DeadLetters.Count > int64(c.MaxDead) {
		alerts = append(alerts, cli.Count(s.DeadLetters.Count, "dead letter")+": see claimbus dead analyze")
	}
	if c.MaxHeld.Bytes > 0 && s.Held.Bytes > c.MaxHeld.Bytes {
		alerts = append(alerts, fmt.Sprintf("%s is held past its retention: see claimbus marks list", cli.Bytes(s.Held.Bytes)))
	}
	switch {
	case s.LastSweep != nil && s.LastSweep.Errors > 0:
		alerts = append(alerts, fmt.Sprintf("the janitor's last run had %s: see its output", cli.Count(s.LastSweep.Errors, "error")))
	case sweepsItself:
	case s.LastSweep == nil:
		alerts = append(alerts, "the janitor has never run: schedule databus-janitor")
	case time.Since(s.LastSweep.Finished) > c.JanitorWithin.Duration:
		alerts = append(alerts, fmt.Sprintf("the janitor last ran %s: check its schedule", cli.Ago(s.LastSweep.Finished)))
	}
	return alerts
}

func (s status) print(out *cli.Printer, report janitor.Report) {
	if s.DeadLetters.Count > 0 {
		out.Line("Dead letters: %d, the oldest from %s", s.DeadLetters.Count, cli.Ago(s.OldestDeadLetter))
	} else {
		out.Line("Dead letters: 0")
	}
	out.Line("Archived letters: %d", s.ArchivedLetters.Count)
	out.Held(report)
	out.Line("Waiting for the janitor: %s", cli.Amount(s.Deletable, "blob"))
	if last := s.LastSweep; last != nil {
		deleted := janitor.Amount{Count: last.DeletedBlobs, Bytes: last.DeletedBytes}
		out.Line("Janitor's last run: %s, deleted %s", cli.Ago(last.Finished), cli.Amount(deleted, "blob"))
	} else {
		out.Line("Janitor's last run: never")
	}
	for _, alert := range s.Alerts {
		out.Line("ALERT: %s", alert)
	}
}
