package console

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/claimbus/claimbus/bus/console/internal/index"
)

const (
	pageSize = 50
	// coldPatience is how long the first list waits for letters, so that it is not empty.
	coldPatience = 600 * time.Millisecond
)

type lettersPage struct {
	Filter   filter
	Terms    []term
	Progress index.Progress
	ByCause  bool
	// Total letters match, with Causes causes. Letters or Groups has this page of them.
	Total, Causes, Uncertain int
	Letters                  []*index.Letter
	Groups                   []*index.Group
	Pager                    pager
	Queues, Reasons          []string // to suggest
	CanReplay                bool
}

// pager places a page in its list. Previous and Next are page numbers, or empty.
type pager struct {
	From, To, Total int
	Previous, Next  string
}

// paginate takes a page past the end for the last, since lists shrink.
func paginate[T any](all []T, page int) ([]T, pager) {
	page = min(page, max(1, (len(all)+pageSize-1)/pageSize))
	from := (page - 1) * pageSize
	to := min(from+pageSize, len(all))
	p := pager{From: from + 1, To: to, Total: len(all)}
	if page > 1 {
		p.Previous = strconv.Itoa(page - 1)
	}
	if to < len(all) {
		p.Next = strconv.Itoa(page + 1)
	}
	return all[from:to], p
}

func (c *Console) indexOf(f filter) *index.Index {
	if f.Archived() {
		return c.archive
	}
	return c.dead
}

// freshLetters refreshes an index, and returns what it has after a moment.
func (r *request) freshLetters(x *index.Index) ([]*index.Letter, index.Progress) {
	before := x.Progress()
	done := x.Refresh()
	switch {
	case before.Complete() && before.ListingTook > patience: // waiting would only slow every page
	case !before.Complete() && before.Read == 0:
		r.await(done, coldPatience)
	default:
		r.await(done, patience)
	}
	return x.Letters()
}

func (c *Console) showLetters(r *request) error {
	f, err := parseFilter(r.Form)
	if err != nil {
		return err
	}
	number, err := pageNumber(r.Form)
	if err != nil {
		return err
	}
	letters, progress := r.freshLetters(c.indexOf(f))
	found := index.Search(letters, f.query)
	p := lettersPage{
		Filter: f, Terms: f.terms(found.Groups), Progress: progress, CanReplay: c.system.Bus() != nil,
		Total: len(found.Letters), Causes: len(found.Groups), Uncertain: found.Uncertain,
	}
	p.ByCause = f.Get("view") == "causes" || f.Get("view") == "" && len(p.Terms) == 0
	if p.ByCause {
		p.Groups, p.Pager = paginate(found.Groups, number)
	} else {
		p.Letters, p.Pager = paginate(found.Letters, number)
	}
	p.Queues, p.Reasons = suggestions(found.Groups)
	title := "Dead letters"
	if f.Archived() {
		title = "Archive"
	}
	return r.render("letters", frame{Title: title, Section: "letters", Poll: pollEvery(progress.Running)}, p)
}

// suggestions are the queues and the reasons of the largest groups.
func suggestions(groups []*index.Group) (queues, reasons []string) {
	seenQueues, seenReasons := map[string]bool{}, map[string]bool{}
	for _, g := range groups[:min(len(groups), 500)] {
		seenQueues[g.Endpoint] = true
		seenReasons[g.Reason] = true
	}
	return slices.Sorted(maps.Keys(seenQueues)), slices.Sorted(maps.Keys(seenReasons))
}
