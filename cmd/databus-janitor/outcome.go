package main

import (
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/cmd/internal/cli"
	"github.com/claimbus/claimbus/databus/janitor"
)

// outcome is what one run did.
type outcome struct {
	janitor.Report
	Rules    *deadletter.RulesResult `json:"rules,omitempty"`
	Analysis *deadletter.Analysis    `json:"analysis,omitempty"`
}

type deletion struct {
	noun string
	janitor.Amount
}

func (o outcome) deletions() []deletion {
	d := o.Deleted
	return []deletion{
		{"blob", d.Blobs}, {"dead letter", d.DeadLetters}, {"archived letter", d.ArchivedLetters},
		{"hold", d.Holds}, {"counter", d.Counters}, {"old record", d.Records},
		{"abandoned upload", janitor.Amount{Count: int64(d.Uploads)}},
	}
}

func (o outcome) print(out *cli.Printer) {
	deleted, archived := "Deleted", "Archived"
	if o.DryRun {
		deleted = "Would delete"
		archived = "Would archive"
	}
	summary := cli.Amount(o.Deleted.Blobs, "blob")
	for _, d := range o.deletions()[1:] {
		if d.Count > 0 {
			summary += ", " + cli.Count(d.Count, d.noun)
		}
	}
	out.Line("Sweep of %s", cli.Time(o.Started))
	out.Line("%s: %s", deleted, summary)
	out.Held(o.Held, o.Holders)
	out.Line("Letters: %d dead, %d archived", o.DeadLetters.Count, o.ArchivedLetters.Count)
	if o.Rules != nil {
		for _, rule := range o.Rules.Rules {
			out.Line("%s by the rule %s: %s", archived, rule.Name, cli.Count(rule.Archived, "letter"))
		}
	}
	if o.Analysis != nil {
		out.Analysis(*o.Analysis)
	}
}
