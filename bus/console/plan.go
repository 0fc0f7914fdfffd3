package console

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/claimbus/claimbus/bus/console/internal/index"
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/internal/ledger"
)

const (
	maxSamples  = 5
	maxSelected = 1000
)

// verb is a kind of action, in words.
type verb struct {
	Name, Do, Doing, Done, Effect string
	// Sends says that the messages go back to their queues.
	Sends bool
}

var verbs = map[string]verb{
	"replay": {Name: "replay", Do: "Replay", Doing: "Replaying", Done: "Replayed", Sends: true,
		Effect: "Each message goes back to the queue where it died, with the same ID and fresh attempts. Its letter is then deleted."},
	"archive": {Name: "archive", Do: "Archive", Doing: "Archiving", Done: "Archived",
		Effect: "Archived letters can be read and replayed for 30 days. Then they and their blobs are deleted."},
	"discard": {Name: "discard", Do: "Discard", Doing: "Discarding", Done: "Discarded",
		Effect: "Discarded letters are deleted for good, and their blobs go after their retention. This cannot be undone."},
	"edit": {Name: "edit", Do: "Edit and replay", Doing: "Editing and replaying", Done: "Replayed", Sends: true,
		Effect: "The edited message goes to the queue where it died, with the same ID and fresh attempts. The original is archived."},
}

var errNoBroker = &refusal{http.StatusConflict, "The console has no broker", "A replay needs one: set Config.Bus, or pass --transport."}

// plan is an action that somebody is asked to confirm. It holds the letters'
// keys, so one that dies after the question is never part of the answer.
type plan struct {
	Verb verb
	// Filtered says that the letters are all that match Terms, and not picked by hand.
	Filtered, Archived bool
	Terms              []term
	Samples            []sample
	// InReview letters are included, and LeftOut ones are in review and are not.
	InReview, LeftOut int
	Uncertain         int
	Change            *change // of an edit
	Back              string  // the page that it came from

	keys []string // sorted
}

type sample struct{ Key, ID, Queue, Type, Error string }

func sampleOf(l deadletter.Letter) sample {
	return sample{l.Key, clip(255, l.ID), l.Queue, clip(255, l.Type), clip(index.ShortText, l.Error)}
}

func sampleOfIndexed(l *index.Letter) sample { return sample{l.Key, l.ID, l.Endpoint, l.Type, l.Error} }

func letterLink(key string) string { return link("letter", url.Values{"key": {key}}) }

// Count is how many letters it is for.
func (p *plan) Count() int { return len(p.keys) }

// note describes the selection for the record of actions.
func (p *plan) note() string {
	if !p.Filtered {
		return "picked in the console"
	}
	var terms []string
	if p.Archived {
		terms = append(terms, "in the archive")
	}
	for _, t := range p.Terms {
		terms = append(terms, t.Label+" “"+t.Value+"”")
	}
	if terms == nil {
		return "all dead letters"
	}
	return strings.Join(terms, "; ")
}

// propose makes a plan for the letters with the form's keys, or with scope=all
// for those that match its filter. It changes nothing.
func (c *Console) propose(r *request) error {
	form := r.PostForm
	v, known := verbs[form.Get("action")]
	if !known || v.Name == "edit" {
		return badRequest("The action must be replay, archive or discard.")
	}
	if v.Sends && c.system.Bus() == nil {
		return errNoBroker
	}
	values, err := url.ParseQuery(form.Get("filter"))
	if err != nil {
		return badRequest("The filter cannot be read: %v.", err)
	}
	f, err := parseFilter(values)
	if err != nil {
		return err
	}
	p := &plan{Verb: v, Back: f.Link()}
	if form.Get("scope") == "all" {
		err = c.addMatching(r, p, f)
	} else {
		err = c.addPicked(r, p, form["key"])
	}
	if err != nil {
		return err
	}
	if v.Name == "archive" && p.Archived {
		return badRequest("Letters in the archive cannot be archived again.")
	}
	slices.Sort(p.keys)
	return c.offer(r, p)
}

func (c *Console) addMatching(r *request, p *plan, f filter) error {
	letters, progress := r.freshLetters(c.indexOf(f))
	if !progress.Complete() {
		return &refusal{http.StatusConflict, "The letters are still being read", "Until they all are, the count would be wrong. Go back, and try again when the list is whole."}
	}
	found := index.Search(letters, f.query)
	p.Filtered = true
	p.Archived = f.Archived()
	p.Terms = f.terms(found.Groups)
	p.Uncertain = found.Uncertain + progress.Overflow
	for _, l := range found.Letters {
		if l.State == ledger.Review {
			if f.query.State == "" {
				p.LeftOut++
				continue
			}
			p.InReview++
		}
		p.keys = append(p.keys, l.Key)
		if len(p.Samples) < maxSamples {
			p.Samples = append(p.Samples, sampleOfIndexed(l))
		}
	}
	switch {
	case p.keys != nil:
		return nil
	case p.LeftOut > 0:
		return &refusal{http.StatusConflict, "All of these letters are in review", "They can do harm, so pick them by hand, or filter by the state review. Nothing was changed."}
	}
	return &refusal{http.StatusConflict, "No letter matches", "Somebody may have been first. Nothing was changed."}
}

func (c *Console) addPicked(r *request, p *plan, keys []string) error {
	if len(keys) == 0 || len(keys) > maxSelected {
		return badRequest("Select from 1 to %d letters.", maxSelected)
	}
	for _, key := range keys {
		parsed, ok := ledger.ParseLetterKey(key)
		if !ok {
			return badRequest("%.200q is not the key of a letter.", key)
		}
		p.Archived = p.Archived || parsed.Archived()
	}
	for l, err := range c.system.Letters().List(r.Context(), deadletter.Filter{Keys: keys}) {
		if _, unreadable := errors.AsType[*deadletter.UnreadableError](err); unreadable {
			l.ID = "Unreadable letter"
			l.Error = err.Error()
		} else if err != nil {
			return err
		}
		if l.State == ledger.Review {
			p.InReview++
		}
		p.keys = append(p.keys, l.Key)
		if len(p.Samples) < pageSize {
			p.Samples = append(p.Samples, sampleOf(l))
		}
	}
	if p.keys == nil {
		return errNoLetter
	}
	return nil
}
