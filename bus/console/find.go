package console

import (
	"context"
	"strings"

	"github.com/claimbus/claimbus/bus/ops"
)

// search is the search for one message, and how far it is.
type search struct {
	ops.Found
	FoldersRead, Folders int
}

type findPage struct {
	ID string
	lookup[search]
}

func (c *Console) showFind(r *request) (err error) {
	p := findPage{ID: strings.TrimSpace(r.Form.Get("id"))}
	f := frame{Title: "Find a message", Section: "find"}
	if len(p.ID) > maxTerm {
		return badRequest("The ID is longer than %d bytes.", maxTerm)
	}
	if p.ID == "" {
		return r.render("find", f, p)
	}
	id := p.ID
	p.lookup, err = c.finds.get(c, r, id, func(ctx context.Context, report func(search)) (search, error) {
		found, err := c.system.Find(ctx, id, func(read, folders int) { report(search{FoldersRead: read, Folders: folders}) })
		found.Blobs = found.Blobs[:min(len(found.Blobs), maxStreams)]
		return search{Found: found}, err
	})
	if err != nil {
		return err
	}
	if p.running != nil {
		f.Poll = whileWorking
	}
	return r.render("find", f, p)
}
