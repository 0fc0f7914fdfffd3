package main

import (
	"context"
	"errors"
	"slices"

	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/cmd/internal/cli"
)

type statusCommand struct {
	MaxDead       uint32       `placeholder:"N" help:"Alert above this many dead letters (default: 0)."`
	MaxUnread     uint32       `placeholder:"N" help:"Alert above this many messages in a queue whose endpoint is not running (default: 0)."`
	MaxHeld       cli.Size     `placeholder:"SIZE" help:"Alert if more than this is held past its retention."`
	JanitorWithin cli.Duration `placeholder:"D" default:"26h" help:"Alert if the janitor has not run for this long (default: ${default})."`
	cli.Existing
}

func (*statusCommand) Help() string {
	return `It only reads, needs no keyset, and exits with 1 if there is an alert. With a broker, it also finds backlogs.

Examples:

    claimbus status --store s3://bucket/prefix
    claimbus status --max-dead 100 --max-held 50GiB --janitor-within 3h --json`
}

type status struct {
	Alerts   []string `json:"alerts"`
	Warnings []string `json:"warnings"`
	ops.Status
	// Stored and Waiting are null where they could not be read.
	Stored  *ops.Amount `json:"stored"`
	Waiting ops.Count   `json:"waiting"`
}

func (c *statusCommand) Run(ctx context.Context, env *cli.Env) error {
	system, err := c.OpenSystem(ctx, env, ops.Config{})
	if err != nil {
		return err
	}
	s := status{Alerts: []string{}, Warnings: []string{}, Waiting: ops.Unknown}
	s.Status, err = system.Status(ctx, ops.Limits{
		MaxDead: int64(c.MaxDead), MaxHeld: c.MaxHeld.Bytes, JanitorWithin: c.JanitorWithin.Duration, NoJanitor: env.Embedded,
	})
	if err != nil {
		return err
	}
	c.addQueues(ctx, system, &s, env.Embedded)
	progress := newFolderProgress()
	stored, err := system.Stored(ctx, progress.ofUsage)
	progress.clear()
	if err == nil {
		s.Stored = &stored
	} else {
		s.warn(ops.AboutStorage, err)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, p := range s.Problems {
		if p.Severity == ops.Alert {
			s.Alerts = append(s.Alerts, cli.Redact(p.String()))
		} else {
			s.Warnings = append(s.Warnings, cli.Redact(p.String()))
		}
	}
	if env.JSON {
		env.Out.JSON(s)
	} else {
		s.print(env.Out)
	}
	if len(s.Alerts) > 0 {
		return errors.New(cli.Count(len(s.Alerts), "alert"))
	}
	return nil
}

func (s *status) warn(topic ops.Topic, err error) {
	s.Problems = append(s.Problems, ops.Problem{Severity: ops.Warning, Topic: topic, Text: err.Error()})
}

// addQueues raises no alert for the broker, which this command does not need, nor
// for the default queue, where files wait until somebody asks for them.
func (c *statusCommand) addQueues(ctx context.Context, system *ops.System, s *status, embedded bool) {
	all, err := system.Queues(ctx)
	if err != nil {
		s.warn(ops.AboutQueues, err)
		return
	}
	for _, q := range all.Queues {
		if q.Waiting.Known() && !q.Foreign {
			s.Waiting = max(s.Waiting, 0) + q.Waiting
		}
	}
	for _, p := range all.Problems {
		tolerated := slices.ContainsFunc(all.Queues, func(q ops.Queue) bool { return q.Name == p.Queue && q.Waiting <= ops.Count(c.MaxUnread) })
		if tolerated || embedded || p.Topic == ops.AboutBroker {
			p.Severity = ops.Warning
		}
		s.Problems = append(s.Problems, p)
	}
}

func (s status) print(out *cli.Printer) {
	out.Line("Waiting messages: %v", s.Waiting)
	if s.DeadLetters.Count > 0 {
		out.Line("Dead letters: %d, the oldest from %s", s.DeadLetters.Count, cli.Ago(s.OldestDeadLetter))
	} else {
		out.Line("Dead letters: 0")
	}
	out.Line("Archived letters: %d", s.ArchivedLetters.Count)
	if s.Stored != nil {
		out.Line("Stored: %s", cli.Amount(*s.Stored, "blob"))
	} else {
		out.Line("Stored: unknown")
	}
	if s.Held.Count > 0 {
		out.Held(s.Held, s.Holders)
	}
	if s.Deletable.Count > 0 {
		out.Line("Waiting for the janitor: %s", cli.Amount(s.Deletable, "blob"))
	}
	if last := s.LastSweep; last != nil {
		deleted := ops.Amount{Count: last.DeletedBlobs, Bytes: last.DeletedBytes}
		out.Line("Janitor's last run: %s, deleted %s", cli.Ago(last.Finished), cli.Amount(deleted, "blob"))
	} else {
		out.Line("Janitor's last run: never")
	}
	for _, warning := range s.Warnings {
		out.Line("Warning: %s", warning)
	}
	for _, alert := range s.Alerts {
		out.Line("ALERT: %s", alert)
	}
}
