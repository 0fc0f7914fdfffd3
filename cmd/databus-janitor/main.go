// Command databus-janitor deletes from a blob store what no message needs any more.
package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/bus/ops"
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
    databus-janitor --every 1h --listen :9464
    databus-janitor --prometheus /var/lib/node_exporter/claimbus.prom`

type command struct {
	DryRun     bool         `short:"n" help:"Only show what would go."`
	Every      cli.Duration `placeholder:"D" help:"Keep running, with this pause between sweeps."`
	Rules      string       `placeholder:"FILE" help:"Archive the dead letters that match these YAML rules."`
	Analyze    bool         `help:"Print the remaining dead letters, grouped by cause."`
	Prometheus string       `placeholder:"FILE" help:"Replace this file with metrics after each sweep."`
	Listen     string       `placeholder:"ADDRESS" help:"With --every, serve /metrics and /healthz here. Name a transport for the queues' depths."`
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
	case c.DryRun && c.Prometheus+c.Listen != "":
		return errors.New("--prometheus and --listen would report a --dry-run as a real sweep")
	case c.Listen != "" && c.Every.Duration == 0:
		return errors.New("--listen needs --every, since one sweep ends before it is scraped")
	}
	return nil
}

// sweeper is the command, with what it opened.
type sweeper struct {
	*command
	env     *cli.Env
	system  *ops.System
	metrics *metrics
	rules   deadletter.Rules
}

func (c *command) Run(ctx context.Context, env *cli.Env) (err error) {
	s := sweeper{command: c, env: env}
	if c.Rules != "" {
		s.rules, err = deadletter.LoadRules(c.Rules)
		if err != nil {
			return err
		}
	}
	if err := s.open(ctx); err != nil {
		return err
	}
	if err := s.confirmMaxAge(ctx); err != nil {
		return err
	}
	if c.Every.Duration == 0 {
		return s.sweep(ctx)
	}
	if c.Listen == "" {
		s.repeat(ctx)
		return nil
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", c.Listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	env.Logger.Info("serving metrics", "url", "http://"+listener.Addr().String()+"/metrics")
	serving, stop := s.metrics.serve(ctx, listener)
	defer stop()
	s.repeat(serving)
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(serving)
}

func (s *sweeper) open(ctx context.Context) (err error) {
	var config ops.Config
	config.Cipher, err = s.env.Cipher()
	if err != nil {
		return err
	}
	config.Store, err = s.OpenStore(ctx, s.env)
	if err != nil {
		return err
	}
	if s.Listen != "" {
		config.Transport = s.env.BrokerIfAny(ctx)
	}
	s.system, err = ops.New(config)
	if err != nil {
		return err
	}
	var monitor *ops.Monitor
	if s.Listen != "" {
		monitor = s.system.Monitor(ops.MonitorConfig{KeepHistory: true})
	}
	s.metrics = newMetrics(monitor)
	return nil
}

func (s sweeper) repeat(ctx context.Context) {
	for {
		if err := s.sweep(ctx); err != nil && ctx.Err() == nil {
			s.env.Logger.Error("the sweep failed, and the next is as planned", "error", err)
		}
		if pause.For(ctx, s.Every.Duration) != nil {
			return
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
	preview, err := janitor.Sweep(ctx, s.system.Store(), s.config(true))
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
		applied, err := s.system.Letters().Apply(ctx, s.rules, deadletter.Options{DryRun: s.DryRun})
		result.Rules = &applied
		s.env.Err.Unrecorded(applied.Result)
		errs = append(errs, err, cli.Unreadable(applied.Unreadable))
	}
	if s.Analyze {
		analysis, err := s.system.Letters().Analyze(ctx, deadletter.Filter{})
		errs = append(errs, err, cli.Unreadable(analysis.Unreadable))
		if err == nil {
			result.Analysis = &analysis
		}
	}
	report, err := janitor.Sweep(ctx, s.system.Store(), s.config(s.DryRun))
	status := ops.StatusAfter(report)
	if lettersErr := errors.Join(errs...); lettersErr != nil {
		report.Errors = append(report.Errors, lettersErr.Error())
		status.LastSweep.Errors++
		err = errors.Join(err, lettersErr)
	}
	result.Report = report
	if s.env.JSON {
		s.env.Out.JSON(result)
	} else {
		result.print(s.env.Out)
	}
	if s.DryRun || ctx.Err() != nil { // an interrupted sweep has counted only a part
		return err
	}
	s.metrics.record(result, status)
	if s.Prometheus != "" {
		err = errors.Join(err, s.metrics.write(s.Prometheus))
	}
	if s.Listen == "" && len(status.Errors) == 0 {
		if err := remember(ctx, s.system, status); err != nil && ctx.Err() == nil {
			s.env.Logger.Warn("the history has no point for this sweep", "error", err)
		}
	}
	return err
}
