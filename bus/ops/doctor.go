package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/phrase"
)

// DoctorConfig sets up [System.Doctor].
type DoctorConfig struct {
	// Queues have their settings checked, besides those that have a mark.
	Queues []string
	// Ordered are queues whose endpoints keep order, to check that they can.
	Ordered []string
	// NoDeclare creates nothing on the broker, and so skips the round trip.
	NoDeclare bool
	// StaleAfter is how long a reader may be behind, or show no life, before it is
	// warned of. The default is 7 days.
	StaleAfter time.Duration
	// Timeout bounds each check. The default is 30 seconds.
	Timeout time.Duration
}

// Verdict is how a check ended.
type Verdict string

// The verdicts. A healthy system has neither of the last two.
const (
	Passed  Verdict = "ok"
	Skipped Verdict = "skipped"
	Warned  Verdict = "warning"
	Failed  Verdict = "failed"
)

// Check is one thing that the doctor has tried or looked at.
type Check struct {
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`
	Fix     string  `json:"fix,omitempty"`
}

type examination struct {
	DoctorConfig
	*System
	each     func(Check)
	failures int
}

// Doctor writes, reads and deletes a blob, and sends a message through a queue of
// its own, which it removes. It then checks the readers, and the settings that would
// drop data. each hears of every check as it ends. It needs a [Config.Bus].
func (s *System) Doctor(ctx context.Context, config DoctorConfig, each func(Check)) (failures int, err error) {
	if s.Bus() == nil {
		return 0, errNoBus
	}
	t, err := newTrial(s.Bus())
	if err != nil {
		return 0, err
	}
	config.StaleAfter = cmp.Or(config.StaleAfter, defaultRetiredAfter)
	config.Timeout = cmp.Or(config.Timeout, 30*time.Second)
	e := &examination{DoctorConfig: config, System: s, each: each}
	brokerWorks := e.tryOut(ctx, t)
	e.inspect(ctx, "store settings", s.Store().Inspect)
	e.checkStore(ctx)
	queues := slices.Concat(config.Queues, config.Ordered, e.checkReaders(ctx, brokerWorks))
	if brokerWorks {
		slices.Sort(queues)
		for _, queue := range slices.Compact(queues) {
			e.inspectQueue(ctx, queue)
		}
		for _, queue := range config.Ordered {
			e.inspect(ctx, "order of "+queue, func(ctx context.Context) ([]blobstore.Finding, error) {
				return inspectOrder(ctx, s.Bus().Transport(), queue)
			})
		}
	}
	return e.failures, ctx.Err()
}

func (e *examination) inspectQueue(ctx context.Context, queue string) {
	broker := e.Bus().Transport()
	inspector, inspects := broker.(transport.Inspector)
	e.inspect(ctx, "queue "+queue, func(ctx context.Context) ([]blobstore.Finding, error) {
		if _, err := broker.Ready(ctx, queue); err != nil || !inspects {
			return nil, err
		}
		return inspector.Inspect(ctx, queue)
	})
}

func inspectOrder(ctx context.Context, t transport.Transport, queue string) ([]blobstore.Finding, error) {
	if _, ok := t.(transport.Orderer); !ok {
		return nil, fmt.Errorf("%w: this transport cannot keep order", errors.ErrUnsupported)
	}
	if planner, ok := t.(transport.OrderPlanner); ok {
		return planner.InspectOrder(ctx, queue)
	}
	return nil, nil
}

func (e *examination) report(c Check) {
	if c.Verdict == Failed {
		e.failures++
	}
	e.each(c)
}

// attempt runs a step within the timeout, and reports its failure.
func (e *examination) attempt(ctx context.Context, name, fix string, step func(context.Context) error) bool {
	if ctx.Err() != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, e.Timeout)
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
	e.report(Check{name, Failed, err.Error(), fix})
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
		e.report(Check{"store", Passed, "wrote, read and listed a blob", ""})
	}
	if skew > maxSkew {
		e.report(Check{"clock", Warned, fmt.Sprintf("this host and the store differ by %v", skew.Round(time.Minute)),
			"Synchronize the clocks of the store and of every sender, endpoint and janitor."})
	}

	brokerWorks = true
	if pinger, ok := t.bus.Transport().(transport.Pinger); ok {
		brokerWorks = e.attempt(ctx, "broker", "", pinger.Ping)
		if brokerWorks {
			e.report(Check{"broker", Passed, "it takes messages", ""})
		}
	}
	began := time.Now()
	switch {
	case e.NoDeclare:
		e.report(Check{"round trip", Skipped, "it needs a queue of its own", ""})
	case !storeWorks || !brokerWorks:
		e.report(Check{"round trip", Skipped, "it needs the store and the broker", ""})
	case e.attempt(ctx, "round trip", "If queues are created elsewhere, pass --no-declare.", t.roundTrip):
		e.report(Check{"round trip", Passed, fmt.Sprintf("%s came back identical in %v", phrase.Bytes(trialSize), time.Since(began).Round(time.Millisecond)), ""})
	}
	e.report(Check{"limits", Passed, describeLimits(t), ""})

	tidying := context.WithoutCancel(ctx)
	if t.declared {
		e.attempt(tidying, "removing "+t.queue, "Delete the queue by hand.", t.removeQueue)
	}
	if storeWorks && e.attempt(tidying, "deleting", "Endpoints and the janitor need to delete.", t.removeFromStore) {
		e.report(Check{"deleting", Passed, "removed what the checks wrote", ""})
	}
	return brokerWorks
}

func describeLimits(t *trial) string {
	caps := t.bus.Transport().Caps()
	text := fmt.Sprintf("%s is taken to accept messages of %s", caps.System, phrase.Bytes(int64(t.limit)))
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
		e.report(Check{name, Passed, "found no setting that drops data", ""})
	}
	for _, finding := range findings {
		c := Check{name, Warned, finding.Problem, finding.Fix}
		if finding.DropsData {
			c.Verdict = Failed
		}
		e.report(c)
	}
}
