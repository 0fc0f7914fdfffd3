package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
	"github.com/claimbus/claimbus/internal/ledger"
	"github.com/claimbus/claimbus/internal/testrig/clitest"
)

func TestMain(m *testing.M) { clitest.Main(m, main) }

// site is a store with a blob that is fresh, one that is expired, and one that
// is expired and held by a mark.
type site struct {
	*clitest.Shell
	store                *blobstore.Store
	fresh, expired, held string
}

func newSite(t *testing.T) (s site) {
	t.Parallel()
	s.Shell = clitest.NewShell(t, "CLAIMBUS_STORE=store")
	var err error
	s.store, err = blobstore.Open(t.Context(), s.path("store"))
	s.must(err)
	t.Cleanup(func() { s.must(s.store.Close()) })
	put := func(queue string, age time.Duration) string {
		folder := layout.NewFolder(databus.Queue(queue), time.Now().Add(-age), 24*time.Hour)
		key := folder.Dir() + "/" + databus.MessageUUID("a").String() + "." + databus.Digest(nil)
		s.must(s.store.PutBytes(t.Context(), key, make([]byte, 100)))
		return key
	}
	s.fresh, s.expired, s.held = put("q", 0), put("q", 100*time.Hour), put("stopped", 100*time.Hour)
	s.must(ledger.New(s.store, nil).EnsureMark(t.Context(), databus.Queue("stopped"), "queue.stopped"))
	return s
}

func (s site) path(name string) string { return filepath.Join(s.Dir, name) }

func (s site) must(err error) {
	s.T.Helper()
	if err != nil {
		s.T.Fatal(err)
	}
}

func (s site) expect(fresh, expired, held bool) {
	s.T.Helper()
	for key, want := range map[string]bool{s.fresh: fresh, s.expired: expired, s.held: held} {
		if _, err := os.Stat(s.path("store/" + key)); (err == nil) != want {
			s.T.Errorf("%s: %v, want it there: %t", key, err, want)
		}
	}
}

func TestSweep(t *testing.T) {
	s := newSite(t)
	s.Run(0, "--dry-run").Says("Would delete: 1 blob (100 B)", "by the mark of queue.stopped")
	s.expect(true, true, true)
	got := clitest.JSON[outcome](s.Run(0, "--json", "--prometheus", "metrics.prom"))[0]
	if got.Deleted.Blobs.Count != 1 || got.Held.Bytes != 100 {
		t.Errorf("got %+v", got)
	}
	s.expect(true, false, true)
	metrics, err := os.ReadFile(s.path("metrics.prom"))
	s.must(err)
	for _, line := range []string{
		"# TYPE claimbus_janitor_errors gauge\nclaimbus_janitor_errors 0", `claimbus_janitor_deleted_objects{kind="blob"} 1`,
		`claimbus_holder_bytes{destination="queue.stopped",mark="queue.stopped",reason="mark"} 100`,
	} {
		if !strings.Contains(string(metrics), line+"\n") {
			t.Errorf("no %q in:\n%s", line, metrics)
		}
	}
	s.Run(1, "--prometheus", "missing/metrics.prom").Says("--prometheus")
}

func TestMaxAgeNeedsConsent(t *testing.T) {
	s := newSite(t)
	s.Run(2, "--max-age", "3d").Says("Would delete: 2 blobs", "--yes")
	s.expect(true, true, true)
	s.Run(0, "--max-age", "3d", "--yes")
	s.expect(true, false, false)
}

func TestEveryOutlastsAFailureAndStopsOnSIGTERM(t *testing.T) {
	s := newSite(t)
	mark := s.path("store/marks/queue.q/queue.q")
	s.must(s.store.PutBytes(t.Context(), "marks/queue.q/queue.q", []byte("junk\n")))
	s.Run(1).Says("corrupt")
	s.expect(true, true, true)
	first, second := s.Start(s.Command("--every", "20ms")), s.Start(s.Command("--every", "20ms"))
	for _, p := range []*clitest.Process{first, second} {
		clitest.Eventually(t, "a failed sweep", func() bool { return strings.Contains(p.Err.String(), "corrupt") })
	}
	s.must(os.Remove(mark))
	clitest.Eventually(t, "the deletion", func() bool {
		_, err := os.Stat(s.path("store/" + s.expired))
		return errors.Is(err, fs.ErrNotExist)
	})
	first.Signal(syscall.SIGTERM).Exits(0)
	second.Signal(syscall.SIGTERM).Exits(0)
	s.expect(true, false, true)
}

func TestRules(t *testing.T) {
	s := newSite(t)
	for _, failure := range []string{"customer 7 not found", "disk 3 on fire\x1b[2J"} {
		e := &databus.Envelope{ID: failure}
		letter := ledger.Letter{ID: e.ID, Queue: "q", State: ledger.Dead, Time: time.Now(), Error: failure}
		s.must(ledger.New(s.store, nil).PutLetter(t.Context(), ledger.LetterKey{Identity: ledger.Identify(databus.Queue("q"), e, 0)}, letter, e))
	}
	s.must(os.WriteFile(s.path("typo.yaml"), []byte("rules:\n  - eror: x\n"), 0o600))
	s.Run(1, "--rules", "typo.yaml").Says("typo.yaml", "line 2", "eror")
	s.expect(true, true, true)
	s.must(os.WriteFile(s.path("rules.yaml"), []byte("\ufeffrules:\r\n  - name: gone\r\n    error: 'customer \\d+'\r\n"), 0o600))
	s.Run(0, "--rules", "rules.yaml", "--dry-run").Says("Would archive by the rule gone: 1 letter", "2 dead, 0 archived")
	s.Run(0, "--rules", "rules.yaml", "--analyze").Says("1 dead, 1 archived", "disk <n> on fire").Omits("\x1b", "customer")
}

func TestUsage(t *testing.T) {
	s := newSite(t)
	s.Run(0, "--help").Says("Examples:")
	s.Run(0, "--version").Says("databus-janitor ")
	for _, args := range [][]string{{"--every", "0"}, {"--max-age", "14"}, {"--grace", "1m"}, {"-n", "--prometheus", "m"}, {"store"}, {"--listen", "127.0.0.1:0"}} {
		s.Run(2, args...)
	}
	s.Run(1, "--store", "typo").Says("--allow-empty")
	clitest.NewShell(t).Run(1).Says("CLAIMBUS_STORE")
	s.expect(true, true, true)
}
