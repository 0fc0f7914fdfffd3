package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/cmd/internal/cli"
)

type queuesCommand struct {
	Queues []string `arg:"" optional:"" name:"queue" help:"Only these queues."`
	cli.Existing
}

func (*queuesCommand) Help() string {
	return `It takes no message. Without a broker, or while that is down, it shows what the store knows.

Examples:

    claimbus queues --transport amqp://broker --store s3://bucket/prefix
    claimbus queues billing --json`
}

func (c *queuesCommand) Run(ctx context.Context, env *cli.Env) error {
	system, err := c.OpenSystem(ctx, env, ops.Config{})
	if err != nil {
		return err
	}
	all, err := system.Queues(ctx, c.Queues...)
	if err != nil {
		return err
	}
	if len(c.Queues) > 0 {
		all.Queues = slices.DeleteFunc(all.Queues, func(q ops.Queue) bool { return !q.Named })
		all.Outboxes = []ops.Outbox{}
		all.Problems = slices.DeleteFunc(all.Problems, func(p ops.Problem) bool {
			return p.Topic == ops.AboutQueues && !slices.ContainsFunc(all.Queues, func(q ops.Queue) bool { return q.Name == p.Queue })
		})
	}
	if env.JSON {
		env.Out.JSON(all)
		return nil
	}
	printQueues(env.Out, all)
	printOutboxes(env.Out, all.Outboxes)
	printInstances(env.Out, all)
	printQueueProblems(env.Out, all)
	return nil
}

func printQueues(out *cli.Printer, all ops.Queues) {
	table := out.Table("QUEUE", "WAITING", "DELAYED", "IN FLIGHT", "OLDEST", "DEAD", "ENDPOINT", "LAST SEEN")
	for _, q := range all.Queues {
		state := string(q.State)
		if q.State == ops.Running && len(q.Instances) > 0 {
			state = fmt.Sprintf("%d running", len(q.Instances))
		} else if q.State == ops.NeverRead && q.Waiting > 0 {
			state = strings.ToUpper(state)
		}
		if q.Missing {
			table.Row(q.Name, "no queue", "-", "-", "-", q.Dead, state, cli.Ago(q.LastSeen))
		} else {
			table.Row(q.Name, q.Waiting, q.Delayed, q.InFlight, oldest(q.Waiting, q.Oldest), q.Dead, state, cli.Ago(q.LastSeen))
		}
	}
	if table.Flush() == 0 {
		out.Line("No queues.")
	}
}

func oldest(waiting ops.Count, since time.Time) string {
	switch {
	case waiting == 0:
		return "-"
	case since.IsZero():
		return "unknown"
	}
	return cli.Ago(since)
}

func printOutboxes(out *cli.Printer, outboxes []ops.Outbox) {
	if len(outboxes) == 0 {
		return
	}
	out.Line("")
	table := out.Table("OUTBOX", "WAITING", "OLDEST", "RELAY", "LAST SEEN")
	for _, o := range outboxes {
		table.Row(o.Name, o.Waiting, oldest(o.Waiting, o.Oldest), o.State, cli.Ago(o.LastSeen))
	}
	table.Flush()
}

func printInstances(out *cli.Printer, all ops.Queues) {
	if !slices.ContainsFunc(all.Queues, func(q ops.Queue) bool { return len(q.Instances) > 0 }) {
		return
	}
	out.Line("")
	table := out.Table("QUEUE", "HOST", "PID", "STARTED", "LAST SEEN", "HANDLED/S", "FAILED/S")
	for _, q := range all.Queues {
		for _, i := range q.Instances {
			table.Row(q.Name, i.Host, i.PID, cli.Ago(i.Started), cli.Ago(i.LastSeen), fmt.Sprintf("%.2f", i.HandledRate), fmt.Sprintf("%.2f", i.FailedRate))
		}
	}
	table.Flush()
}

func printQueueProblems(out *cli.Printer, all ops.Queues) {
	var lines []string
	if !all.HasBroker {
		lines = append(lines, "Set --transport or CLAIMBUS_TRANSPORT to see what is in the queues.")
	}
	for _, q := range all.Queues {
		if q.Error != "" && all.BrokerError == "" {
			lines = append(lines, fmt.Sprintf("Cannot measure %s: %s", q.Name, q.Error))
		}
	}
	for _, p := range all.Problems {
		label := "Warning"
		if p.Severity == ops.Alert {
			label = "ALERT"
		}
		lines = append(lines, label+": "+p.String())
	}
	if lines != nil {
		out.Line("")
	}
	for _, line := range lines {
		out.Line("%s", cli.Redact(line))
	}
}
