// Command databus-janitor deletes from a blob store what no message needs any more.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/cmd/internal/cli"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/pause"
)

var version string // set by -ldflags "-X main.version=..."

const description = `Delete from a blob store what no message needs any more.

It needs no broker, and any number may run at once. Exit codes: 0 for success, 1 for failure, 2 for wrong usage.

Examples:

    databus-janitor --store s3://bucket/prefix --dry-run
    databus-janitor --store /var/lib/blobs --rules rules.yaml --analyze
    databus-janitor --every 1h --prometheus /var/lib/node_exporter/claimbus.prom`

type command struct {
	DryRun     bool         `short:"n" help:"Only show what would go."`
	Every      cli.Duration `placeholder:"D" help:"Keep running, with this pause between sweeps."`
	Rules      string       `placeholder:"FILE" help:"Archive the dead letters that match these YAML rules."`
	Analyze    bool         `help:"Print the remaining dead letters, grouped by cause."`
	Prometheus string       `placeholder:"FILE" help:"Replace this file with metrics after each sweep."`
	Grace      cli.Duration `placeholder:"D" default:"1h" help:"The margin for wrong clocks and frozen processes (default and least: ${default})."`
	MaxAge     cli.Duration `placeholder:"D" help:"Delete every older blob and dead letter, even if it is still needed."`
	Yes        bool         `short:"y" help:"Do not ask before --max-age. Required without a terminal."`
	cli.Existing
	cli.Flags
}

func main() {
	var grammar command
	os.Exit(cli.Program{Name: "databus-janitor", Description: description, Version: version, Grammar: &grammar, Flags: &grammar.Flags}.Main())
}

func (c *command) Validate() error {
	switch {
	case c.Grace.Duration < janitor.DefaultGrace:
		return errors.New("--grace must be at least 1h, or blobs that are in use could go")
	case c.DryRun && c.Prometheus != "":
		return errors.New("--prometheus would report a --dry-run as a real sweep")
	}
	return nil
}

// sweeper is the command, with what it opened.
type sweeper struct {
	*command
	env   *cli.Env
	store *blobstore.Store
	box   *deadletter.Box
	rules deadletter.Rules
}

func (c *command) Run(ctx context.Context, env *cli.Env) (err error) {
	s := sweeper{command: c, env: env}
	if c.Rules != "" {
		s.rules, err = deadletter.LoadRules(c.Rules)
		if err != nil {
			return err
		}
	}
	s.store, s.box, err = c.OpenLetters(ctx, env)
	if err != nil {
		return err
	}
	if err := s.confirmMaxAge(ctx); err != nil {
		return err
	}
	if c.Every.Duration == 0 {
		return s.sweep(ctx)
	}
	for {
		if err := s.sweep(ctx); err != nil && ctx.Err() == nil {
			env.Logger.Error("the sweep failed, and the next is as planned", "error", err)
		}
		if pause.For(ctx, c.Every.Duration) != nil {
			return nil
		}
	}
}

func (s sweeper) config(dryRun bool) janitor.Config {
	return janitor.Config{Grace: s.Grace.Duration, MaxAge: s.MaxAge.Duration, DryRun: dryRun}
}

func (s sweeper) confirmMaxAge(ctx context.Context) error {
	if s.MaxAge.Duration == 0 || s.DryRun || s.Yes {
		return nil
	}
	preview, err := janitor.Sweep(ctx, s.store, s.config(true))
	if err != nil {
		return err
	}
	outcome{Report: preview}.print(s.env.Err)
	since := cli.Time(time.Now().Add(-s.MaxAge.Duration))
	return cli.Consent{}.Confirm(ctx, fmt.Sprintf("Delete everything from before %s, even what messages still need?", since))
}

// sweep takes every step, whichever fails.
func (s sweeper) sweep(ctx context.Context) error {
	var result outcome
	var errs []error
	if s.Rules != "" {
		applied, err := s.box.Apply(ctx, s.rules, deadletter.Options{DryRun: s.DryRun})
		result.Rules = &applied
		errs = append(errs, err, cli.Unreadable(applied.Unreadable))
	}
	if s.Analyze {
		analysis, err := s.box.Analyze(ctx, deadletter.Filter{})
		errs = append(errs, err, cli.Unreadable(analysis.Unreadable))
		if err == nil {
			result.Analysis = &analysis
		}
	}
	report, err := janitor.Sweep(ctx, s.store, s.config(s.DryRun))
	if lettersErr := errors.Join(errs...); lettersErr != nil {
		report.Errors = append(report.Errors, lettersErr.Error())
		err = errors.Join(err, lettersErr)
	}
	result.Report = report
	if s.env.JSON {
		s.env.Out.JSON(result)
	} else {
		result.print(s.env.Out)
	}
	if s.Prometheus != "" && ctx.Err() == nil { // an interrupted sweep has counted only a part
		err = errors.Join(err, writeMetrics(s.Prometheus, result))
	}
	return err
}
