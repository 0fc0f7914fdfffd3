package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/cmd/internal/cli"
	"github.com/claimbus/claimbus/internal/ledger"
)

type doctorCommand struct {
	Queues     []string     `arg:"" optional:"" name:"queue" help:"Queues whose settings to check, besides those that have a mark."`
	Ordered    []string     `sep:"none" placeholder:"QUEUE" help:"A queue whose endpoint is Ordered, to check that it can keep order. May be repeated."`
	NoDeclare  bool         `help:"Create nothing on the broker, and so skip the round trip."`
	StaleAfter cli.Duration `placeholder:"D" default:"7d" help:"Warn of a mark that is older (default: ${default})."`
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

type verdict string

const (
	passed  verdict = "ok"
	skipped verdict = "skipped"
	warned  verdict = "warning"
	failed  verdict = "failed"
)

type check struct {
	Check   string  `json:"check"`
	Verdict verdict `json:"verdict"`
	Detail  string  `json:"detail"`
	Fix     string  `json:"fix,omitempty"`
}

// examination prints each check as it ends.
type examination struct {
	*doctorCommand
	env      *cli.Env
	failures int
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
	b, err := env.OpenBus(ctx, bus.Config{Store: store, Retention: trialRetention, NoDeclare: c.NoDeclare})
	if err != nil {
		return err
	}
	t, err := newTrial(b)
	if err != nil {
		return err
	}
	e := &examination{doctorCommand: c, env: env}
	brokerWorks := e.tryOut(ctx, t)
	e.inspect(ctx, "store settings", store.Inspect)
	e.checkStore(ctx, ledger.Of(b.DataBus()))
	queues := slices.Concat(c.Queues, c.Ordered, e.checkMarks(ctx, b, brokerWorks))
	if inspector, ok := b.Transport().(transport.Inspector); brokerWorks {
		slices.Sort(queues)
		for _, queue := range slices.Compact(queues) {
			e.inspect(ctx, "queue "+queue, func(ctx context.Context) ([]blobstore.Finding, error) {
				if _, err := b.Transport().Ready(ctx, queue); err != nil || !ok {
					return nil, err
				}
				return inspector.Inspect(ctx, queue)
			})
		}
		for _, queue := range c.Ordered {
			e.inspect(ctx, "order of "+queue, func(ctx context.Context) ([]blobstore.Finding, error) {
				return inspectOrder(ctx, b.Transport(), queue)
			})
		}
	}
	if e.failures > 0 {
		return errors.Join(fmt.Errorf("%s failed", cli.Count(e.failures, "check")), ctx.Err())
	}
	return ctx.Err()
}

func inspectOrder(ctx context.Context, t transport.Transport, queue string) ([]blobstore.Finding, error) {
	if _, ok := t.(transport.Orderer); !ok {
		return nil, errNoOrder
	}
	if planner, ok := t.(transport.OrderPlanner); ok {
		return planner.InspectOrder(ctx, queue)
	}
	return nil, nil
}

func (e *examination) report(c check) {
	if c.Verdict == failed {
		e.failures++
	}
	if c.Detail = cli.Redact(c.Detail); e.env.JSON {
		e.env.Out.JSON(c)
		return
	}
	const margin = "         "
	e.env.Out.Line("%-8s %s: %s", c.Verdict, c.Check, cli.Escaped(cli.Indent(c.Detail, margin)))
	if c.Fix != "" {
		e.env.Out.Line("%sFix: %s", margin, cli.Escaped(cli.Indent(c.Fix, margin)))
	}
}

// attempt runs a step within the timeout, and reports its failure.
func (e *examination) attempt(ctx context.Context, name, fix string, step func(context.Context) error) bool {
	if ctx.Err() != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, e.Timeout.Duration)
	defer cancel()
	err := step(ctx)
	switch {
	case err == nil:
		return true
	case errors.Is(err, bus.ErrDenied):
		fix = "Check the credentials and their permissions. " + fix
	case errors.Is(err, bus.ErrNoRoute):
		fix = "Start its endpoint, or create what claimbus topology prints. If it is retired, run claimbus marks forget."
	case errors.Is(err, bus.ErrUnavailable) || errors.Is(err, context.DeadlineExceeded):
		fix = "Check the URL, the network, and that the service is up and has room."
	}
	e.report(check{name, failed, err.Error(), fix})
	return false
}

// maxSkew is well inside the janitor's grace of an hour.
const maxSkew = 10 * time.Minute

// tryOut uses the store and the broker, and reports whether the broker answers.
func (e *examination) tryOut(ctx context.Context, t *trial) (brokerWorks bool) {
	var skew time.Duration
	storeWorks := e.attempt(ctx, "store", "It needs to write, read, list and delete.", func(ctx context.Context) (err error) {
		skew, err = t.tryStore(ctx)
		return err
	})
	if storeWorks {
		e.report(check{"store", passed, "wrote, read and listed a blob", ""})
	}
	if skew > maxSkew {
		e.report(check{"clock", warned, fmt.Sprintf("this host and the store differ by %v", skew.Round(time.Minute)),
			"Synchronize the clocks of the store and of every sender, endpoint and janitor."})
	}

	brokerWorks = true
	if pinger, ok := t.bus.Transport().(transport.Pinger); ok {
		if brokerWorks = e.attempt(ctx, "broker", "", pinger.Ping); brokerWorks {
			e.report(check{"broker", passed, "it takes messages", ""})
		}
	}
	began := time.Now()
	switch {
	case e.NoDeclare:
		e.report(check{"round trip", skipped, "it needs a queue of its own", ""})
	case !storeWorks || !brokerWorks:
		e.report(check{"round trip", skipped, "it needs the store and the broker", ""})
	case e.attempt(ctx, "round trip", "If queues are created elsewhere, pass --no-declare.", t.roundTrip):
		e.report(check{"round trip", passed, fmt.Sprintf("%s came back identical in %v", cli.Bytes(trialSize), time.Since(began).Round(time.Millisecond)), ""})
	}
	e.report(check{"limits", passed, describeLimits(t), ""})

	tidying := context.WithoutCancel(ctx)
	if t.declared {
		e.attempt(tidying, "removing "+t.queue, "Delete the queue by hand.", t.removeQueue)
	}
	if storeWorks && e.attempt(tidying, "deleting", "Endpoints and the janitor need to delete.", t.removeFromStore) {
		e.report(check{"deleting", passed, "removed what the checks wrote", ""})
	}
	return brokerWorks
}

func describeLimits(t *trial) string {
	caps := t.bus.Transport().Caps()
	text := fmt.Sprintf("%s is taken to accept messages of %s", caps.System, cli.Bytes(int64(t.limit)))
	if !caps.Topics {
		text += ", and has no topics"
	}
	return text
}

func (e *examination) inspect(ctx context.Context, name string, inspect func(context.Context) ([]blobstore.Finding, error)) {
	var findings []blobstore.Finding
	if !e.attempt(ctx, name, "", func(ctx context.Context) (err error) {
		findings, err = inspect(ctx)
		return err
	}) {
		return
	}
	if len(findings) == 0 {
		e.report(check{name, passed, "found no setting that drops data", ""})
	}
	for _, finding := range findings {
		c := check{name, warned, finding.Problem, finding.Fix}
		if finding.DropsData {
			c.Verdict = failed
		}
		e.report(c)
	}
}
