package deadletter

import (
	"cmp"
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/claimbus/claimbus/internal/ledger"
)

// These bound an analysis's memory, whatever the letters say.
const (
	maxGroups     = 10_000
	maxPattern    = 500 // bytes of an error that tell groups apart
	maxUnreadable = 20
)

// Analysis is letters grouped by what went wrong.
type Analysis struct {
	Letters int     `json:"letters"`
	Groups  []Group `json:"groups"` // the largest first
	// Ungrouped is the letters that matched none of the first 10,000 groups.
	Ungrouped int `json:"ungrouped"`
	// Unreadable letters are not among Letters. Errors describes the first 20.
	Unreadable int      `json:"unreadable"`
	Errors     []string `json:"errors"`
}

// Cause is what the letters of a group share.
type Cause struct {
	Endpoint string       `json:"endpoint"`
	Type     string       `json:"type"`
	State    ledger.State `json:"state"`
	Reason   string       `json:"reason"`
	// Pattern is the error, with <id>, <n> and <time> for what varies.
	Pattern string `json:"pattern"`
}

// Group is the letters with one cause.
type Group struct {
	Cause
	Count      int       `json:"count"`
	Oldest     time.Time `json:"oldest"`
	Newest     time.Time `json:"newest"`
	ExampleID  string    `json:"exampleId"`
	ExampleKey string    `json:"exampleKey"`
}

// Analyze groups the selected letters. An unreadable one is no error.
func (b *Box) Analyze(ctx context.Context, f Filter) (Analysis, error) {
	a := Analysis{Groups: []Group{}, Errors: []string{}}
	index := map[Cause]int{}
	for l, err := range b.List(ctx, f) {
		if _, unreadable := errors.AsType[*UnreadableError](err); unreadable {
			a.Unreadable++
			if len(a.Errors) < maxUnreadable {
				a.Errors = append(a.Errors, err.Error())
			}
			continue
		} else if err != nil {
			return Analysis{}, err
		}
		a.Letters++
		cause := Cause{Endpoint: l.Queue, Type: clip(l.Type), State: l.State, Reason: l.Reason, Pattern: Mask(l.Error)}
		i, known := index[cause]
		if !known {
			i = len(a.Groups)
			if i == maxGroups {
				a.Ungrouped++
				continue
			}
			index[cause] = i
			a.Groups = append(a.Groups, Group{Cause: cause, Oldest: l.Time, Newest: l.Time, ExampleID: clip(l.ID), ExampleKey: l.Key})
		}
		g := &a.Groups[i]
		g.Count++
		if l.Time.Before(g.Oldest) {
			g.Oldest = l.Time
		} else if l.Time.After(g.Newest) {
			g.Newest = l.Time
		}
	}
	slices.SortStableFunc(a.Groups, func(x, y Group) int { return cmp.Compare(y.Count, x.Count) })
	return a, nil
}

// clip returns a copy of the start of text, so that the rest can be freed.
func clip(text string) string {
	if len(text) <= maxPattern {
		return strings.Clone(text)
	}
	return strings.ToValidUTF8(text[:maxPattern], "") + "…"
}

const (
	clockPattern = `\d\d?:\d\d:\d\d(?:[.,]\d+)?(?:Z| ?[+-]\d\d:?\d\d)?(?: (?:UTC|GMT|[A-Z]{1,3}[SD]?T)\b)?(?: m=[+-][\d.]+)?`
	datePattern  = `\d{4}[-/]\d\d[-/]\d\d|(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?(?:\d\d? ` + monthPattern + ` \d{4}|` + monthPattern + ` +\d\d?\b)`
	monthPattern = `(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)`
)

var (
	times     = regexp.MustCompile(`\b(?:(?:` + datePattern + `)(?:[T ]` + clockPattern + `)?|` + clockPattern + `)`)
	ids       = regexp.MustCompile(`(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b0x[0-9a-f]+|[\w.+-]+@[\w-]+(?:\.[\w-]+)+`)
	durations = regexp.MustCompile(`\b(?:\d+(?:\.\d+)?(?:ns|µs|us|ms|s|m|h))+\b`)
	words     = regexp.MustCompile(`[A-Za-z0-9]+(?:[.,]\d+)*`)
	digits    = regexp.MustCompile(`\d+(?:[.,]\d+)*`)
	// token is a word too mixed to be a name, as "utf8" and "sha256" are.
	token = regexp.MustCompile(`^[0-9a-fA-F]{8,}$|\d[A-Za-z]+\d.*[A-Za-z]|[A-Za-z]\d+[A-Za-z]+\d|^.{16,}$`)
)

// Mask replaces the parts of an error that differ from one message to the next,
// which gives its [Cause.Pattern].
func Mask(text string) string {
	text = text[:min(len(text), 4*maxPattern)] // masking shortens it
	// The patterns are slow, so they see only runs of words that may vary.
	var masked strings.Builder
	start, end := 0, 0
	for word := range strings.SplitAfterSeq(text, " ") {
		if !strings.ContainsAny(word, "0123456789@") && !mayBeInTime(word) {
			masked.WriteString(maskRun(text[start:end]))
			masked.WriteString(word)
			start = end + len(word)
		}
		end += len(word)
	}
	return clip(masked.String() + maskRun(text[start:]))
}

// mayBeInTime is true of the names of days, months and zones.
func mayBeInTime(word string) bool {
	return word == " " || strings.ContainsFunc(word, unicode.IsUpper)
}

func maskRun(text string) string {
	if !strings.ContainsAny(text, "0123456789@") {
		return text
	}
	text = times.ReplaceAllLiteralString(text, "<time>")
	text = ids.ReplaceAllLiteralString(text, "<id>")
	text = durations.ReplaceAllLiteralString(text, "<time>")
	return words.ReplaceAllStringFunc(text, func(word string) string {
		switch {
		case !strings.ContainsAny(word, "0123456789"):
			return word
		case strings.Trim(word, "0123456789.,") != "" && token.MatchString(word):
			return "<id>"
		}
		return digits.ReplaceAllLiteralString(word, "<n>")
	})
}
