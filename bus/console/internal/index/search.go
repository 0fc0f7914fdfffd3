package index

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/databus"
)

// Query selects the letters that match every field that is set.
type Query struct {
	// Text is looked for in the ID, type, error and headers, and each of the next
	// four in its own field. Letter case does not matter.
	Text                    string
	ID, Type, Error, Header string
	// These must be equal. Cause is a [CauseID].
	Queue, Reason, State, Cause string
	// Since leaves out the letters that died earlier.
	Since time.Time
}

// Result is what a search found.
type Result struct {
	Letters []*Letter // the newest first
	Groups  []*Group  // the largest first
	// Uncertain letters did not match, but only the start of their text was searched.
	Uncertain int
}

// Group is the letters of a result that have one cause.
type Group struct {
	*deadletter.Cause
	Count          int
	Oldest, Newest *Letter
}

// CauseID names a cause in a URL, the same in every process.
func CauseID(c *deadletter.Cause) string {
	return databus.Digest(fmt.Appendf(nil, "%q %q %q %q %q", c.Endpoint, c.Type, c.State, c.Reason, c.Pattern))[:16]
}

// Search looks through letters, which are as [Index.Letters] returns them.
func Search(letters []*Letter, q Query) Result {
	for _, text := range []*string{&q.Text, &q.ID, &q.Type, &q.Error, &q.Header} {
		*text = strings.ToLower(*text)
	}
	// What depends on the cause alone is decided once for each.
	type verdict struct {
		Group
		wanted, typeHasText bool
	}
	verdicts := map[*deadletter.Cause]*verdict{}
	var result Result
	for _, l := range letters {
		if !q.Since.IsZero() && l.Died().Before(q.Since) {
			break
		}
		v := verdicts[l.Cause]
		if v == nil {
			v = &verdict{Group: Group{Cause: l.Cause}, wanted: q.wants(l.Cause), typeHasText: strings.Contains(strings.ToLower(l.Type), q.Text)}
			verdicts[l.Cause] = v
		}
		if !v.wanted || !strings.Contains(l.lowerID, q.ID) {
			continue
		}
		if !q.inText(l, v.typeHasText) {
			if l.shortened {
				result.Uncertain++
			}
			continue
		}
		if v.Count == 0 {
			v.Newest = l
			result.Groups = append(result.Groups, &v.Group)
		}
		v.Count++
		v.Oldest = l
		result.Letters = append(result.Letters, l)
	}
	slices.SortStableFunc(result.Groups, func(a, b *Group) int { return cmp.Compare(b.Count, a.Count) })
	return result
}

func (q Query) wants(c *deadletter.Cause) bool {
	return (q.Queue == "" || q.Queue == c.Endpoint) &&
		(q.Reason == "" || q.Reason == c.Reason) &&
		(q.State == "" || q.State == string(c.State)) &&
		strings.Contains(strings.ToLower(c.Type), q.Type) &&
		(q.Cause == "" || q.Cause == CauseID(c))
}

func (q Query) inText(l *Letter, typeHasText bool) bool {
	return strings.Contains(l.lowerError, q.Error) && strings.Contains(l.headers, q.Header) &&
		(typeHasText || strings.Contains(l.lowerID, q.Text) || strings.Contains(l.lowerError, q.Text) || strings.Contains(l.headers, q.Text))
}
