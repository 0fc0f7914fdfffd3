package deadletter_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"iter"
	"os"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

func TestMasking(t *testing.T) {
	for text, want := range map[string]string{
		"order 1234 not found":                                  "order <n> not found",
		"user_42 owes 1,299.50":                                 "user_<n> owes <n>",
		"no row 0190f3a2-7b1c-7def-8a00-0123456789ab":           "no row <id>",
		"commit 9fceb02d0ae5 of ch_3MmlLrLkdIwHu7ix0snN0B15":    "commit <id> of ch_<id>",
		"mail to first.last+x@example.com bounced":              "mail to <id> bounced",
		"nil at 0xc000123abc":                                   "nil at <id>",
		"dial tcp 10.0.3.17:5432: refused":                      "dial tcp <n>:<n>: refused",
		"expired at 2027-01-02T15:04:05.123Z.":                  "expired at <time>.",
		"at 2027-01-02 15:04:05.1 +0100 CET m=+0.01 or 9:30:00": "at <time> or <time>",
		"since Sat, 02 Jan 2027 15:04:05 GMT":                   "since <time>",
		"timed out after 1m30.5s, or 250ms":                     "timed out after <time>, or <time>",
		"the facade is decaffeinated; überprüfen":               "the facade is decaffeinated; überprüfen",
		strings.Repeat("é", 5000):                               strings.Repeat("é", 250) + "…",
	} {
		f := fixtureOn(t, memstore.New(), nil)
		f.put(ledger.Letter{Error: text})
		a, err := f.box.Analyze(t.Context(), filter{})
		f.must(err)
		f.equal(text, a.Groups[0].Pattern, want)
	}
}

func TestGroups(t *testing.T) {
	run(t, func(f fixture) {
		now := time.Now().UTC()
		for i := range 5 {
			f.put(ledger.Letter{ID: fmt.Sprint(i), Error: fmt.Sprint("no order ", i*99), Time: now.Add(-time.Duration(i) * day)})
		}
		key := f.put(ledger.Letter{ID: "x", Queue: "audit", Error: "no order 1"})
		a, err := f.box.Analyze(f.Context(), filter{})
		f.must(err)
		f.equal("the counts", []int{a.Letters, len(a.Groups), a.Groups[0].Count}, []int{6, 2, 5})
		f.equal("the span", []time.Time{a.Groups[0].Oldest, a.Groups[0].Newest}, []time.Time{now.Add(-4 * day), now})
		f.equal("the smaller", a.Groups[1].Cause, deadletter.Cause{Endpoint: "audit", State: ledger.Dead, Pattern: "no order <n>"})
		f.equal("its example", []string{a.Groups[1].ExampleID, a.Groups[1].ExampleKey}, []string{"x", key})
	})
}

// endless is a store that makes up its letters, so that it takes no memory. Each
// has a long error that no other shares.
type endless struct {
	blobstore.Driver
	letters int
	peak    *atomic.Uint64
}

func (e endless) List(context.Context, string) iter.Seq2[blobstore.Entry, error] {
	return func(yield func(blobstore.Entry, error) bool) {
		for i := range e.letters {
			if i%1000 == 0 || i == e.letters-1 {
				var stats runtime.MemStats
				runtime.ReadMemStats(&stats)
				e.peak.Store(max(e.peak.Load(), stats.Sys-stats.HeapReleased))
			}
			key := ledger.LetterKey{Identity: ledger.Identify("queue.q", &databus.Envelope{ID: fmt.Sprint(i)}, 0)}
			if !yield(blobstore.Entry{Key: key.String()}, nil) {
				return
			}
		}
	}
}

var padding = strings.Repeat(" and so on", 800)

func (endless) Get(context.Context, string, int64) (io.ReadCloser, error) {
	letters := strings.Map(func(r rune) rune { return 'a' + r%26 }, rand.Text())
	return io.NopCloser(strings.NewReader("claimbus-ledger/1\n" + `{"error":"order 12 of ` + letters + padding + `"}`)), nil
}

func TestAnalysisMemory(t *testing.T) {
	store := endless{letters: 300, peak: new(atomic.Uint64)}
	if os.Getenv("CLAIMBUS_TEST_FULL") == "1" {
		store.letters = 100_000
	}
	f := fixtureOn(t, blobstore.New(store), nil)
	a, err := f.box.Analyze(t.Context(), filter{})
	f.must(err)
	f.equal("the counts", []int{a.Letters, len(a.Groups) + a.Ungrouped}, []int{store.letters, store.letters})
	t.Logf("%d letters in %d groups: %d MiB", a.Letters, len(a.Groups), store.peak.Load()>>20)
	f.equal("under 128 MiB", store.peak.Load() < 128<<20, true)
}
