package urls

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Params reads a URL's query. A driver asks for each parameter that it knows,
// then calls Err.
type Params struct {
	scheme string
	query  string
	values url.Values
	known  []string
	errs   []error
}

// ParamsOf starts reading u's query.
func ParamsOf(u *url.URL) *Params {
	values, err := url.ParseQuery(u.RawQuery)
	p := &Params{scheme: u.Scheme, query: u.RawQuery, values: values}
	if err != nil {
		p.errs = append(p.errs, errors.New("the query is malformed: percent-encode any of ; & % in a value"))
	}
	return p
}

// All returns every value of a parameter that may repeat.
func (p *Params) All(name string) []string {
	p.known = append(p.known, name)
	return p.values[name]
}

// String returns a parameter, or fallback where it is absent.
func (p *Params) String(name, fallback string) string {
	return param(p, name, fallback, "text", func(s string) (string, error) { return s, nil })
}

// Bool returns a true or false parameter.
func (p *Params) Bool(name string, fallback bool) bool {
	return param(p, name, fallback, "true or false", strconv.ParseBool)
}

// Int returns a whole number that is not negative.
func (p *Params) Int(name string, fallback int) int {
	return param(p, name, fallback, "a whole number", func(s string) (int, error) {
		n, err := strconv.ParseUint(s, 10, 31)
		return int(n), err
	})
}

// A larger setting counts as one of these. They are as good as no limit, and
// leave a driver room to add and multiply without an overflow.
const (
	largestSize     = min(1<<40, math.MaxInt/4)
	longestDuration = 10 * 365 * 24 * time.Hour
)

// Bytes returns a size such as 64KiB.
func (p *Params) Bytes(name string, fallback int) int {
	return param(p, name, fallback, "a size such as 64KiB", func(s string) (int, error) {
		n, err := humanize.ParseBytes(s)
		return int(min(n, largestSize)), err
	})
}

// Duration returns a positive length of time such as 30s.
func (p *Params) Duration(name string, fallback time.Duration) time.Duration {
	return param(p, name, fallback, "a positive duration such as 30s", func(s string) (time.Duration, error) {
		d, err := time.ParseDuration(s)
		if err == nil && d <= 0 {
			err = strconv.ErrRange
		}
		return min(d, longestDuration), err
	})
}

func param[T any](p *Params, name string, fallback T, want string, parse func(string) (T, error)) T {
	values := p.All(name)
	if len(values) == 0 {
		return fallback
	}
	if len(values) > 1 {
		p.errs = append(p.errs, fmt.Errorf("parameter %q is given more than once", name))
	}
	value, err := parse(values[0])
	if err != nil {
		p.errs = append(p.errs, fmt.Errorf("parameter %q must be %s", name, want))
		return fallback
	}
	return value
}

// Err reports malformed values, and parameters that nobody asked for.
func (p *Params) Err() error {
	errs := p.errs
	for _, name := range slices.Sorted(maps.Keys(p.values)) {
		if slices.Contains(p.known, name) {
			continue
		}
		known := "it takes none"
		if len(p.known) > 0 {
			known = "known: " + strings.Join(p.known, ", ")
		}
		if secret := p.secretBefore(name); secret != "" {
			errs = append(errs, fmt.Errorf("unknown parameter after %q: percent-encode any & in its value (%s)", secret, known))
		} else {
			errs = append(errs, fmt.Errorf("unknown parameter %q (%s)", name, known))
		}
	}
	if len(errs) == 0 {
		return nil
	}
	return fmt.Errorf("%s:// URL: %w", p.scheme, errors.Join(errs...))
}

// secretBefore names a parameter with a secret that comes before another. An "&"
// in the secret would make the rest of it look like that other's name.
func (p *Params) secretBefore(other string) string {
	for pair := range strings.SplitSeq(p.query, "&") {
		escaped, _, _ := strings.Cut(pair, "=")
		name, _ := url.QueryUnescape(escaped)
		if name == other {
			break
		}
		if secretName.MatchString(name) {
			return name
		}
	}
	return ""
}

var secretName = regexp.MustCompile(`(?i)^\w*(password|passphrase|secret|token|connection_string)$`)
