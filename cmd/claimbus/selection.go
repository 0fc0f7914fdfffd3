package main

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/cmd/internal/cli"
	"github.com/claimbus/claimbus/internal/ledger"
)

// selection is the flags that pick dead letters.
type selection struct {
	Letters   []string     `arg:"" optional:"" name:"letter" help:"Message IDs, or letters' keys. These are found in the archive too."`
	Endpoint  nonEmpty     `group:"Selection:" placeholder:"QUEUE" help:"Letters of this endpoint."`
	Type      nonEmpty     `group:"Selection:" placeholder:"TYPE" help:"Letters of this message type."`
	Error     nonEmpty     `group:"Selection:" placeholder:"REGEXP" help:"Letters whose last error matches."`
	Header    headers      `group:"Selection:" sep:"none" placeholder:"NAME=VALUE" help:"Letters with this header. Repeat it for more."`
	Reason    nonEmpty     `group:"Selection:" placeholder:"REASON" help:"Letters with this reason, such as permanent or attempts-exhausted."`
	State     nonEmpty     `group:"Selection:" placeholder:"STATE" help:"dead or review. Letters in review are changed only if this or an ID asks for them."`
	OlderThan cli.Duration `group:"Selection:" placeholder:"D" help:"Letters that died longer ago."`
	NewerThan cli.Duration `group:"Selection:" placeholder:"D" help:"Letters that died since then."`
	Archived  bool         `group:"Selection:" help:"Select from the archive."`
	Limit     *int         `group:"Selection:" placeholder:"N" help:"At most N letters."`
	cli.Existing
}

// nonEmpty keeps an unset shell variable from widening a selection.
type nonEmpty string

func (n *nonEmpty) UnmarshalText(text []byte) error {
	*n = nonEmpty(text)
	if *n == "" {
		return errors.New("the value is empty")
	}
	return nil
}

// headers is the values of a --header flag.
type headers []string

// asMap returns nil if there are none.
func (h headers) asMap() (byName map[string]string, err error) {
	for _, pair := range h {
		name, value, ok := strings.Cut(pair, "=")
		if _, repeated := byName[name]; repeated {
			return nil, cli.Usagef("--header has %q twice", name)
		} else if !ok || name == "" {
			return nil, cli.Usagef("--header takes NAME=VALUE")
		}
		if byName == nil {
			byName = map[string]string{}
		}
		byName[name] = value
	}
	return byName, nil
}

func (s selection) filter() (f deadletter.Filter, err error) {
	f = deadletter.Filter{
		Endpoint: string(s.Endpoint), Type: string(s.Type), Reason: string(s.Reason), State: ledger.State(s.State),
		OlderThan: s.OlderThan.Duration, NewerThan: s.NewerThan.Duration, Archived: s.Archived,
	}
	f.Headers, err = s.Header.asMap()
	if err != nil {
		return f, err
	}
	for _, name := range s.Letters {
		if _, isKey := ledger.ParseLetterKey(name); isKey {
			f.Keys = append(f.Keys, name)
		} else {
			f.IDs = append(f.IDs, name)
		}
	}
	if s.Limit != nil {
		f.Limit = *s.Limit
	}
	if s.Error != "" {
		f.Error, err = regexp.Compile(string(s.Error))
	}
	switch {
	case err != nil:
		return f, cli.Usagef("--error: %w", err)
	case f.Keys != nil && f.IDs != nil:
		return f, cli.Usagef("name letters by ID or by key, not both")
	case s.Limit != nil && f.Limit < 1:
		return f, cli.Usagef("--limit must be at least 1")
	case f.State != "" && f.State != ledger.Dead && f.State != ledger.Review:
		return f, cli.Usagef("--state must be %s or %s", ledger.Dead, ledger.Review)
	}
	return f, nil
}

func (s selection) everything() bool {
	return len(s.Letters)+len(s.Header) == 0 && s.Endpoint+s.Type+s.Error+s.Reason+s.State == "" &&
		s.OlderThan.Duration == 0 && s.NewerThan.Duration == 0 && s.Limit == nil
}

// unseen is the named letters that have not turned up.
type unseen map[string]bool

func (s selection) unseen() unseen {
	names := unseen{}
	if s.Limit == nil {
		for _, name := range s.Letters {
			names[name] = true
		}
	}
	return names
}

func (u unseen) saw(l deadletter.Letter) {
	delete(u, l.ID)
	delete(u, l.Key)
}

func (u unseen) err() error {
	if len(u) == 0 {
		return nil
	}
	return fmt.Errorf("found no such letter: %s", cli.Escape(strings.Join(slices.Sorted(maps.Keys(u)), ", ")))
}
