package deadletter

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/claimbus/claimbus/bus/internal/policy"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/days"
)

const maxRulesFile = 1 << 20

// LoadRules is [ParseRules] for a file.
func LoadRules(path string) (Rules, error) {
	file, err := os.Open(path)
	if err != nil {
		return Rules{}, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxRulesFile+1))
	if err != nil {
		return Rules{}, err
	}
	rules, err := ParseRules(text)
	if err != nil {
		return Rules{}, fmt.Errorf("%s: %w", path, err)
	}
	return rules, nil
}

// ParseRules reads up to 1 MiB of YAML. An error names its line.
//
//	version: 1
//	rules:
//	  - name: deleted customers
//	    endpoint: billing
//	    type: Invoice
//	    reason: permanent
//	    error: 'customer \d+ not found'
//	    older_than: 1h
//	    keep: 30d
//
// A rule needs at least one of endpoint, type, reason and error.
func ParseRules(text []byte) (Rules, error) {
	if len(text) > maxRulesFile {
		return Rules{}, fmt.Errorf("%w: rules can have 1 MiB at most", databus.ErrTooLarge)
	}
	top, err := parseYAML(text)
	if err != nil {
		return Rules{}, withLine(text, err)
	}
	var head struct{ Version int }
	if top.Decode(&head) == nil && head.Version > 1 { // before its keys are called unknown
		return Rules{}, fmt.Errorf("rules of version %d: %w", head.Version, databus.ErrNewerFormat)
	}
	var list *yaml.Node
	err = readFields(top, []field{
		{"version", scalar(func(version string) error {
			if version != "1" {
				return errors.New("it must be 1")
			}
			return nil
		})},
		{"rules", func(node *yaml.Node) error { list = node; return nil }},
	})
	if err != nil {
		return Rules{}, err
	}
	if list == nil || list.Kind != yaml.SequenceNode {
		return Rules{}, at(top, errors.New(`"rules" must be a list`))
	}
	var rules Rules
	for i, node := range list.Content {
		r, err := readRule(node, "rule "+strconv.Itoa(i+1))
		if err != nil {
			return Rules{}, err
		}
		rules.rules = append(rules.rules, r)
	}
	return rules, nil
}

var errNoRules = errors.New(`there are no rules; write "rules: []" if that is meant`)

func parseYAML(text []byte) (*yaml.Node, error) {
	var document, extra yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil, errNoRules
	} else if err != nil {
		return nil, err
	}
	if err := decoder.Decode(&extra); err == nil {
		return nil, at(&extra, errors.New("a second document starts here; put all rules in one list"))
	} else if !errors.Is(err, io.EOF) {
		return nil, err
	}
	return document.Content[0], nil
}

// withLine finds the line of an error that the parser gave none, as for a value
// that starts with "*": it ends the shortest start of text with the same error.
func withLine(text []byte, err error) error {
	if errors.Is(err, errNoRules) || strings.Contains(err.Error(), "line ") {
		return err
	}
	lines := bytes.SplitAfter(text, []byte("\n"))
	line := sort.Search(len(lines), func(n int) bool {
		_, again := parseYAML(bytes.Join(lines[:n], nil))
		return again != nil && again.Error() == err.Error()
	})
	return fmt.Errorf("line %d: %w", line, err)
}

func readRule(node *yaml.Node, name string) (rule, error) {
	r := rule{name: name}
	f := &r.filter
	text := func(into *string) func(*yaml.Node) error {
		return scalar(func(value string) error { *into = value; return nil })
	}
	duration := func(into *time.Duration) func(*yaml.Node) error {
		return scalar(func(value string) (err error) {
			*into, err = days.Parse(value)
			if err == nil && (*into == 0 || *into > databus.MaxRetention) {
				err = errors.New("it must be above zero, and a century at most")
			}
			return err
		})
	}
	err := readFields(node, []field{
		{"name", text(&r.name)},
		{"endpoint", text(&f.Endpoint)},
		{"type", text(&f.Type)},
		{"reason", scalar(func(reason string) error { f.Reason = reason; return checkReason(reason) })},
		{"error", func(value *yaml.Node) error {
			if value.Style == 0 && value.LineComment != "" { // as in: order #12 failed
				return errors.New(`a "#" cuts the pattern short; put the pattern in single quotes`)
			}
			return scalar(func(pattern string) (err error) { f.Error, err = compileSelective(pattern); return err })(value)
		}},
		{"older_than", duration(&f.OlderThan)},
		{"keep", duration(&r.keep)},
	})
	if err == nil && f.Endpoint+f.Type+f.Reason == "" && f.Error == nil {
		err = at(node, errors.New("the rule would match every letter; give it an endpoint, type, reason or error"))
	}
	return r, err
}

// checkReason leaves out those of letters in review, which no rule matches.
func checkReason(reason string) error {
	known := []policy.Kind{policy.Failed, policy.Permanent, policy.Undecodable, policy.Corrupt, policy.Unavailable, policy.Unreadable, policy.Missing, policy.Unsendable}
	if !slices.Contains(known, policy.Kind(reason)) {
		return fmt.Errorf("%.40q is not one of %q", reason, known)
	}
	return nil
}

// compileSelective refuses a pattern such as "timeout|", ".+" or "[not found]",
// by trying it on errors that have nothing in common.
func compileSelective(pattern string) (*regexp.Regexp, error) {
	compiled, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	for _, unrelated := range []string{"the quick brown fox jumps over a lazy dog", "sphinx of black quartz, judge my vow"} {
		if !compiled.MatchString(unrelated) {
			return compiled, nil
		}
	}
	return nil, fmt.Errorf("the pattern %.100q would match almost any error", pattern)
}

type field struct {
	key  string
	read func(*yaml.Node) error
}

func readFields(node *yaml.Node, fields []field) error {
	var keys, seen []string
	for _, f := range fields {
		keys = append(keys, f.key)
	}
	known := strings.Join(keys, ", ")
	if node.Kind != yaml.MappingNode {
		return at(node, fmt.Errorf(`expected "key: value" lines, with keys from: %s`, known))
	}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := pair[0], pair[1]
		i := slices.Index(keys, key.Value)
		if i < 0 {
			return at(key, fmt.Errorf("unknown key %.40q; the keys here are: %s", key.Value, known))
		}
		if slices.Contains(seen, key.Value) {
			return at(key, fmt.Errorf("%s is given twice; each rule starts with a dash", key.Value))
		}
		seen = append(seen, key.Value)
		if err := fields[i].read(value); err != nil {
			return at(key, fmt.Errorf("%s: %w", key.Value, err))
		}
	}
	return nil
}

// scalar reads one value. An empty one is refused, as it would widen its rule.
func scalar(read func(string) error) func(*yaml.Node) error {
	return func(node *yaml.Node) error {
		if node.Kind == yaml.AliasNode {
			node = node.Alias
		}
		value := strings.TrimRight(node.Value, "\n") // as a block of text ends
		if node.Kind != yaml.ScalarNode || node.Style&yaml.TaggedStyle != 0 || node.ShortTag() == "!!null" || strings.TrimSpace(value) == "" {
			return errors.New("it needs one value; put a pattern in single quotes")
		}
		return read(value)
	}
}

func at(node *yaml.Node, err error) error { return fmt.Errorf("line %d: %w", node.Line, err) }
