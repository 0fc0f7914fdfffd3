package deadletter_test

import (
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

func TestRulesArchiveWhatTheyMatch(t *testing.T) {
	file, err := os.ReadFile("testdata/rules.yaml")
	if err != nil {
		t.Fatal(err)
	}
	unix := strings.ReplaceAll(string(file), "\r", "")
	for name, text := range map[string]string{
		"Unix":    unix,
		"Windows": "\uFEFF" + strings.ReplaceAll(unix, "\n", "\r\n"),
		"a block": strings.Replace(unix, `'customer \d+ not found'`, "|\n      customer \\d+ not found", 1),
	} {
		t.Run(name, func(t *testing.T) { run(t, func(f fixture) { testRules(f, text) }) })
	}
}

func testRules(f fixture, text string) {
	const known = "customer 7 not found"
	f.put(ledger.Letter{ID: "customer", Error: known})
	f.put(ledger.Letter{ID: "elsewhere", Error: known, Queue: "audit"})
	f.put(ledger.Letter{ID: "review", Error: known, State: ledger.Review})
	f.put(ledger.Letter{ID: "old", Type: "Ping", Reason: "undecodable", Time: time.Now().Add(-36 * time.Hour)})
	f.put(ledger.Letter{ID: "young", Type: "Ping", Reason: "undecodable", Time: time.Now().Add(-35 * time.Hour)})
	rules, err := deadletter.ParseRules([]byte(text))
	f.must(err)
	for _, dryRun := range []bool{true, false} {
		r, err := f.box.Apply(f.Context(), rules, options{DryRun: dryRun})
		f.must(err)
		f.equal("the result", r, deadletter.RulesResult{
			Result: result{DryRun: dryRun, Done: 2},
			Rules:  []deadletter.RuleCount{{Name: "deleted customers", Archived: 1}, {Name: "old pings", Archived: 1}},
		})
	}
	f.wantIDs(filter{}, "elsewhere", "review", "young")
	time.Sleep(7 * day)
	f.wantIDs(filter{Archived: true}, "customer", "old")
	time.Sleep(2 * time.Hour)
	f.wantIDs(filter{Archived: true}, "old")
}

func TestBadRules(t *testing.T) {
	const head = "rules:\n  - name: n\n"
	for text, want := range map[string]string{
		"# nothing":                                     "there are no rules",
		"rule:\n":                                       `line 1: unknown key "rule"`,
		"rules:\n":                                      `line 1: "rules" must be a list`,
		"version: 0\nrules: []":                         "line 1: version: it must be 1",
		"rules:\n  - timeout":                           `line 2: expected "key: value"`,
		"rules: []\n---\nrules: []":                     "line 2: a second document",
		head:                                            "line 2: the rule would match every letter",
		head + "    older_than: 1d":                     "line 2: the rule would match every letter",
		head + "    eror: x":                            `line 3: unknown key "eror"`,
		head + "    type: A\n    type: B":               "line 4: type is given twice",
		head + "    type: A\n    error:":                "line 4: error: it needs one value",
		head + "    type: A\n    error: #12":            "line 4: error: it needs one value",
		head + "    type: A\n    error: ''":             "line 4: error: it needs one value",
		head + "    error: order #12 failed":            `line 3: error: a "#" cuts`,
		head + "    error: !not found":                  "line 3: error: it needs one value",
		head + "    error: *timeout\n    type: A":       "line 3: yaml: unknown anchor",
		head + "    error: caf\xe9 closed\n    type: A": "line 3: yaml: invalid",
		"```yaml\n" + head:                              "line 1: yaml: found character",
		head + "    error: [timeout]":                   "line 3: error: it needs one value",
		head + "    error: 'a(b'":                       "line 3: error: error parsing regexp",
		head + "    error: 'timeout|'":                  "line 3: error: the pattern",
		head + "    error: .+":                          "line 3: error: the pattern",
		head + "    error: '[not found]'":               "line 3: error: the pattern",
		head + "    reason: looping":                    `line 3: reason: "looping" is not one of`,
		head + "    type: A\n    keep: 30":              `line 4: keep: "30" is not a duration`,
		head + "    type: A\n    keep: 0d":              "line 4: keep: it must be above zero",
		head + "    error: failed: no such id":          "line 3",
		strings.Repeat("#", 1<<20+1):                    "1 MiB at most",
	} {
		for _, form := range []string{text, "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n")} {
			if _, err := deadletter.ParseRules([]byte(form)); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("ParseRules(%.80q) = %v, want %q", form, err, want)
			}
		}
	}
	if _, err := deadletter.ParseRules([]byte("policies: []\nversion: 2")); !errors.Is(err, databus.ErrNewerFormat) {
		t.Errorf("version 2: %v, want ErrNewerFormat", err)
	}
}

func FuzzParseRules(f *testing.F) {
	f.Add("rules:\n  - &a {type: &t A, error: 'x\\d', keep: 1d}\n  - {endpoint: *t}")
	f.Fuzz(func(t *testing.T, text string) {
		rules, err := deadletter.ParseRules([]byte(text))
		if err != nil {
			return
		}
		run(t, func(f fixture) {
			f.put(ledger.Letter{Queue: "\x00", State: ledger.Review, Error: text})
			r, err := f.box.Apply(f.Context(), rules, options{})
			f.equal("archived", f.done(r.Result, err), 0)
		})
	})
}
