package console

import (
	"context"
	"slices"
	"strconv"

	"github.com/claimbus/claimbus/bus/ops"
)

// maxSubjects is how many of an action's messages a page names.
const maxSubjects = 3

// actionsRead is a page of the record of actions.
type actionsRead struct {
	Actions []ops.Action
	More    bool
}

type actionsPage struct {
	lookup[actionsRead]
	Jobs           []jobPage
	Previous, Next int // page numbers
}

func (c *Console) showActions(r *request) error {
	page, err := pageNumber(r.Form)
	if err != nil {
		return err
	}
	read, err := c.actions.get(c, r, strconv.Itoa(page), func(ctx context.Context, report func(actionsRead)) (actionsRead, error) {
		return c.readActions(ctx, (page-1)*pageSize, report)
	})
	if err != nil {
		return err
	}
	p := actionsPage{lookup: read, Previous: page - 1, Next: page + 1}
	for i, j := range c.jobs.started() {
		if j.Running() || i < maxSamples {
			p.Jobs = append(p.Jobs, j)
		}
	}
	working := !read.Done || slices.ContainsFunc(p.Jobs, jobPage.Running)
	return r.render("actions", frame{Title: "Actions", Section: "actions", Poll: pollEvery(working)}, p)
}

func (c *Console) readActions(ctx context.Context, skip int, report func(actionsRead)) (read actionsRead, err error) {
	for action, err := range c.system.Actions(ctx) {
		switch {
		case err != nil && action.Time.IsZero():
			return read, err
		case skip > 0:
			skip--
			continue
		case len(read.Actions) == pageSize:
			read.More = true
			return read, nil
		case err != nil:
			action.Error = "this record cannot be read: " + err.Error()
		}
		action.Messages = slices.Clone(action.Messages[:min(len(action.Messages), maxSubjects)])
		read.Actions = append(read.Actions, action)
		report(read)
	}
	return read, nil
}
