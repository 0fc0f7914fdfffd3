package console

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus/console/internal/index"
	"github.com/claimbus/claimbus/internal/ledger"
)

const maxTerm = 1000

// filterFields are the parameters that select letters, in the order that they are shown.
var filterFields = []struct{ name, label string }{
	{"q", "Any text has"}, {"id", "ID has"}, {"type", "Type has"}, {"error", "Error has"}, {"header", "A header has"},
	{"queue", "Queue is"}, {"reason", "Reason is"}, {"state", "State is"}, {"within", "Died within"}, {"cause", "Cause is"},
}

// filter is the address of a list of letters. It holds no empty value.
type filter struct {
	values url.Values
	query  index.Query
}

// parseFilter refuses a parameter that it does not know, since a mistyped one
// would select every letter.
func parseFilter(given url.Values) (filter, error) {
	known := []string{"in", "view", "page"}
	for _, field := range filterFields {
		known = append(known, field.name)
	}
	v := url.Values{}
	for name, values := range given {
		value := strings.TrimSpace(values[0])
		switch {
		case !slices.Contains(known, name):
			return filter{}, badRequest("There is no filter %.40q. These exist: %s.", name, strings.Join(known, ", "))
		case len(values) > 1:
			return filter{}, badRequest("The filter %q is given more than once.", name)
		case len(value) > maxTerm:
			return filter{}, badRequest("The filter %q is longer than %d bytes.", name, maxTerm)
		case value != "":
			v.Set(name, value)
		}
	}
	choices := map[string][]string{"state": {string(ledger.Dead), string(ledger.Review)}, "in": {"archive"}, "view": {"causes", "list"}}
	for name, allowed := range choices {
		if v.Has(name) && !slices.Contains(allowed, v.Get(name)) {
			return filter{}, badRequest("The filter %q must be %s.", name, strings.Join(allowed, " or "))
		}
	}
	f := filter{values: v, query: index.Query{
		Text: v.Get("q"), ID: v.Get("id"), Type: v.Get("type"), Error: v.Get("error"), Header: v.Get("header"),
		Queue: v.Get("queue"), Reason: v.Get("reason"), State: v.Get("state"), Cause: v.Get("cause"),
	}}
	if v.Has("within") {
		within, err := time.ParseDuration(v.Get("within"))
		if err != nil || within <= 0 {
			return filter{}, badRequest(`The filter "within" must be a time such as 15m or 24h.`)
		}
		f.query.Since = time.Now().Add(-within)
	}
	return f, nil
}

// pageNumber reads the parameter "page", which counts from 1.
func pageNumber(values url.Values) (int, error) {
	if values.Get("page") == "" {
		return 1, nil
	}
	page, err := strconv.ParseUint(values.Get("page"), 10, 20)
	if err != nil || page == 0 {
		return 0, badRequest("The page must be a number from 1 to a million.")
	}
	return int(page), nil
}

// Get returns a parameter.
func (f filter) Get(name string) string { return f.values.Get(name) }

// Archived reports whether the list is of the archive.
func (f filter) Archived() bool { return f.values.Has("in") }

// Encode spells the filter for a form.
func (f filter) Encode() string { return f.values.Encode() }

// With returns the filter on its first page, with one parameter set, or removed
// if value is empty.
func (f filter) With(name, value string) filter {
	values := url.Values{}
	maps.Copy(values, f.values)
	values.Del("page")
	values.Del(name)
	if value != "" {
		values.Set(name, value)
	}
	return filter{values: values}
}

// Link is the address of the list.
func (f filter) Link() string { return link("letters", f.values) }

// Only narrows the list to one cause. For letters in review it names that state,
// as an action on all of them must.
func (f filter) Only(g *index.Group) filter {
	only := f.With("view", "").With("cause", index.CauseID(g.Cause))
	if g.State == ledger.Review {
		return only.With("state", string(ledger.Review))
	}
	return only
}

// term is one condition of a filter, in words.
type term struct{ Name, Label, Value string }

// terms names a cause by its pattern, if it is among groups.
func (f filter) terms(groups []*index.Group) (terms []term) {
	for _, field := range filterFields {
		value := f.Get(field.name)
		if field.name == "cause" && value != "" && len(groups) > 0 {
			value = groups[0].Endpoint + ": " + groups[0].Pattern
		}
		if value != "" {
			terms = append(terms, term{field.name, field.label, value})
		}
	}
	return terms
}
