package cli

import (
	"fmt"

	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/databus/janitor"
)

// Amount formats a number of objects with their size, such as "2 blobs (1.5 MiB)".
func Amount(a janitor.Amount, noun string) string {
	return fmt.Sprintf("%s (%s)", Count(a.Count, noun), Bytes(a.Bytes))
}

// Held prints what is kept past its retention, and by whom.
func (p *Printer) Held(held janitor.Amount, holders []janitor.Holder) {
	p.Line("Held past retention: %s", Amount(held, "blob"))
	for _, h := range holders {
		p.Line("  %s: %s, by %s", h.Destination, Amount(h.Held, "blob"), ops.DescribeHolder(h))
	}
}

// Unrecorded warns that a change to letters has left no record.
func (p *Printer) Unrecorded(result deadletter.Result) {
	if result.Unrecorded != "" {
		p.Line("The record of this action could not be written: %s", Redact(result.Unrecorded))
	}
}

// Analysis prints dead letters by cause.
func (p *Printer) Analysis(a deadletter.Analysis) {
	p.Line("%s in %s", Count(a.Letters, "letter"), Count(len(a.Groups), "group"))
	for _, g := range a.Groups {
		p.Line("\n%7d  %s", g.Count, g.Pattern)
		p.Line("         endpoint %s, type %s, state %s, reason %s", g.Endpoint, g.Type, g.State, g.Reason)
		p.Line("         oldest %s, newest %s, for example %s", Ago(g.Oldest), Ago(g.Newest), g.ExampleID)
	}
	if a.Ungrouped > 0 {
		p.Line("\n%7d  in none of these groups", a.Ungrouped)
	}
	for _, text := range a.Errors {
		p.Line("unreadable: %s", text)
	}
}

// Unreadable is the error for letters that a command had to leave out, if any.
func Unreadable(letters int) error {
	if letters == 0 {
		return nil
	}
	return fmt.Errorf("%s could not be read; encrypted ones need --keyset", Count(letters, "letter"))
}
