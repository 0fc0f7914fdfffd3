package janitor_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/ledger"
)

func TestWhenABlobGoes(t *testing.T) {
	const never = 0
	for name, c := range map[string]struct {
		arrange func(fixture)
		config  janitor.Config
		after   time.Duration // from the folder's end
	}{
		"retention and grace": {func(fixture) {}, janitor.Config{}, 3 * time.Hour},
		"a longer grace":      {func(fixture) {}, janitor.Config{Grace: day}, 26 * time.Hour},
		"a zero mark":         {func(f fixture) { f.mark("a", time.Time{}) }, janitor.Config{}, never},
		"a mark within grace": {func(f fixture) { f.mark("a", end.Add(time.Hour-1)) }, janitor.Config{}, never},
		"a mark past grace":   {func(f fixture) { f.mark("a", end.Add(time.Hour)) }, janitor.Config{}, 3 * time.Hour},
		"one mark of two":     {func(f fixture) { f.mark("a", end.Add(day)); f.mark("b", end) }, janitor.Config{}, never},
		"the newest hold":     {func(f fixture) { f.hold(end.Add(day)); f.hold(end) }, janitor.Config{}, 26 * time.Hour},
		"a mark behind hold":  {func(f fixture) { f.hold(end.Add(day)); f.mark("a", end.Add(day)) }, janitor.Config{}, never},
		"a mark in future":    {func(f fixture) { f.hold(end.Add(day)); f.mark("a", end.Add(9*day)) }, janitor.Config{}, 26 * time.Hour},
		"its dead letter":     {func(f fixture) { f.letter(folder, "m") }, janitor.Config{}, never},
		"another's letter":    {func(f fixture) { f.letter(folder, "other") }, janitor.Config{}, 3 * time.Hour},
		"its archived letter": {func(f fixture) { f.archived("m", end.Add(day)) }, janitor.Config{}, 26 * time.Hour},
		"MaxAge over all": {
			func(f fixture) { f.mark("a", time.Time{}); f.hold(end.Add(day)); f.letter(folder, "m") },
			janitor.Config{MaxAge: time.Hour}, time.Hour,
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			key := f.blob(folder, "m")
			c.arrange(f)
			keptAt := func(after time.Duration) bool {
				c.config.Now = end.Add(after)
				f.sweep(c.config)
				return slices.Contains(f.keys(), key)
			}
			if c.after == never {
				f.equal("kept for ten years", keptAt(3650*day), true)
				return
			}
			f.equal("kept a second early", keptAt(c.after-time.Second), true)
			f.equal("kept a second late", keptAt(c.after+time.Second), false)
		})
	}
}

func TestReportSaysWhoHoldsWhat(t *testing.T) {
	f := newFixture(t)
	later, live := folder, folder
	later.Hour, live.Hour = folder.Hour+48, folder.Hour+240
	for _, id := range []string{"free", "dead", "archived"} {
		f.blob(folder, id)
		f.blob(later, id)
		f.blob(live, id)
	}
	f.letter(folder, "dead")
	f.archived("archived", end.Add(99*day))
	f.mark("queue.behind", end.Add(day))
	f.mark("queue.ahead", end.Add(9*day))
	now := end.Add(10 * day)
	f.must(f.ledger.Hold(t.Context(), later, now))

	blobs := func(n int64) janitor.Amount { return janitor.Amount{Count: n, Bytes: n * blobSize} }
	readOnly := f.spy(func(call, key string) error {
		if call == "put" || call == "delete" {
			t.Errorf("a dry run made a %s of %s", call, key)
		}
		return nil
	})
	dry := fixtureOn(t, readOnly).sweep(janitor.Config{Now: now, DryRun: true})
	for _, report := range []janitor.Report{dry, f.sweep(janitor.Config{Now: now})} {
		f.equal("Deleted", report.Deleted, janitor.Deleted{Blobs: blobs(1)})
		f.equal("Held", report.Held, blobs(5))
		f.equal("the letters", []int64{report.DeadLetters.Count, report.ArchivedLetters.Count}, []int64{1, 1})
		f.equal("an oldest letter", report.OldestDeadLetter.IsZero(), false)
		f.equal("Holders", report.Holders, []janitor.Holder{
			{Destination: orders, Reason: janitor.ByDeadLetter, Held: blobs(1)},
			{Destination: orders, Reason: janitor.ByArchive, Held: blobs(1)},
			{Destination: orders, Reason: janitor.ByHold, Held: blobs(3)},
			{Destination: orders, Reason: janitor.ByMark, Mark: "queue.behind", CaughtUp: end.Add(day), Held: blobs(3)},
		})
	}
	last, _, err := f.ledger.LastSweep(t.Context())
	f.must(err)
	last.Finished = time.Time{}
	f.equal("the record", last, ledger.Sweep{Started: now, DeletedBlobs: 1, DeletedBytes: blobSize, HeldBlobs: 5, HeldBytes: 5 * blobSize})
}

func TestHoldsGoLast(t *testing.T) {
	f := newFixture(t)
	f.hold(end.Add(day))
	hold := f.keys()[0]
	f.sweep(janitor.Config{Now: end.Add(day)})
	f.wantKeys(hold, lastRun) // its upload may still be under way

	blob, letter := f.blob(folder, "m"), f.letter(folder, "m")
	f.sweep(janitor.Config{})
	f.wantKeys(hold, blob, letter.String(), lastRun)

	f.must(f.ledger.DeleteLetter(t.Context(), letter))
	f.sweep(janitor.Config{})
	f.wantKeys(lastRun)
}

func TestRecordsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		dead := f.letter(databus.Folder{}, "dead")
		f.must(f.ledger.SetCounter(t.Context(), dead.Identity, ledger.Counter{Attempts: 1}))
		f.archived("archived", time.Now().Add(day))
		deletedAfter := func(wait time.Duration, config janitor.Config) []int64 {
			time.Sleep(wait)
			d := f.sweep(config).Deleted
			return []int64{d.ArchivedLetters.Count, d.Counters.Count, d.DeadLetters.Count}
		}
		f.equal("within grace", deletedAfter(26*time.Hour, janitor.Config{}), []int64{0, 0, 0})
		f.equal("after 29 days", deletedAfter(28*day, janitor.Config{}), []int64{1, 0, 0})
		f.equal("after 31 days", deletedAfter(2*day, janitor.Config{MaxAge: 32 * day}), []int64{0, 1, 0})
		f.equal("past MaxAge", deletedAfter(day, janitor.Config{MaxAge: 32 * day}), []int64{0, 0, 1})
		f.wantKeys(lastRun)
	})
}

func TestOthersKeysStay(t *testing.T) {
	f := newFixture(t)
	foreign := []string{lastRun}
	for _, key := range []string{
		"photo.jpg", "blobs/readme", "blobs/photos/1999-01-02-15_2h/a", "blobs/queue.orders/old/a", folder.Dir() + "/notes.txt",
		blobKey(folder, "dir") + "/inside", "holds/" + folder.String() + "/notes", "counters/visits", "counters/queue.orders/a.b.0",
		"archive/1999.tar", "dead/" + folder.String() + "/notes", "marks/notes", "other/" + blobKey(folder, "m"),
	} {
		foreign = append(foreign, f.put(key, "theirs"))
	}
	for _, maxAge := range []time.Duration{0, time.Second} {
		f.blob(folder, "m")
		f.hold(end.Add(time.Hour + maxAge*3600))
		f.sweep(janitor.Config{MaxAge: maxAge, Now: time.Now().Add(99 * day)})
		f.wantKeys(foreign...)
	}
}

func TestFailureSkipsItsDestination(t *testing.T) {
	for _, failing := range []string{"list marks/", "get marks/", "list dead/", "list archive/", "list holds/", "list blobs/", "delete blobs/"} {
		t.Run(failing, func(t *testing.T) {
			f, other := newFixture(t), folder
			other.Destination = databus.Queue("other")
			f.blob(folder, "m")
			f.hold(end)
			f.mark("a", time.Now())
			kept := append(f.keys(), lastRun)
			f.blob(other, "m")
			report, err := janitor.Sweep(t.Context(), f.spy(func(call, key string) error {
				if strings.HasPrefix(call+" "+key, failing+string(orders)) {
					return blobstore.ErrDenied
				}
				return nil
			}), janitor.Config{})
			if !errors.Is(err, blobstore.ErrDenied) || len(report.Errors) != 1 || !strings.Contains(report.Errors[0], string(orders)) {
				t.Errorf("Sweep = %q, %v", report.Errors, err)
			}
			f.equal("deleted", report.Deleted.Blobs.Count, int64(1))
			f.wantKeys(kept...)
		})
	}
}

func TestUnreadableMarkHoldsEverything(t *testing.T) {
	for record, want := range map[string]error{"claimbus-ledger/2\n{}": databus.ErrNewerFormat, "": databus.ErrCorrupt} {
		f := newFixture(t)
		mark, blob := f.put("marks/queue.orders/queue.orders", record), f.blob(folder, "m")
		if _, err := janitor.Sweep(t.Context(), f.store, janitor.Config{}); !errors.Is(err, want) {
			t.Errorf("Sweep = %v, want %v", err, want)
		}
		f.wantKeys(mark, blob, lastRun)
	}
}

// Each move is the whole of a step that some other process takes, and is put
// before each of the janitor's calls in turn.
func TestMessageOnTheMoveKeepsItsBlob(t *testing.T) {
	now := time.Now()
	for name, prepare := range map[string]func(fixture) (move func()){
		"from the queue to a handler": func(f fixture) func() {
			f.mark("a", time.Time{})
			return func() { f.hold(now); f.mark("a", now) }
		},
		"from the queue to a letter": func(f fixture) func() {
			f.mark("a", time.Time{})
			return func() { f.letter(folder, "m"); f.mark("a", now) }
		},
		"from a letter to the queue": func(f fixture) func() {
			key := f.letter(folder, "m")
			return func() { f.hold(now); f.must(f.ledger.DeleteLetter(t.Context(), key)) }
		},
		"from the archive to the queue": func(f fixture) func() {
			key := f.archived("m", now)
			return func() { f.hold(now); f.must(f.store.Delete(t.Context(), key)) }
		},
	} {
		for before, calls := 1, 1; before <= calls; before++ {
			f := newFixture(t)
			key, move := f.blob(folder, "m"), prepare(f)
			calls = 0
			fixtureOn(t, f.spy(func(string, string) error {
				if calls++; calls == before {
					move()
				}
				return nil
			})).sweep(janitor.Config{})
			if !slices.Contains(f.keys(), key) {
				t.Errorf("lost a blob that moved %s before call %d", name, before)
			}
		}
	}
}

func TestTwoAtOnce(t *testing.T) {
	f := newFixture(t)
	for id := range 3500 {
		f.blob(folder, id)
	}
	letter := f.letter(folder, "7")
	var both sync.WaitGroup
	errs := make([]error, 2)
	for i := range errs {
		both.Go(func() { _, errs[i] = janitor.Sweep(t.Context(), f.store, janitor.Config{}) })
	}
	both.Wait()
	f.must(errs...)
	f.wantKeys(blobKey(folder, 7), letter.String(), lastRun)
}

func TestCancelledSweepStops(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // which fails if a goroutine is left
		f := newFixture(t)
		for id := range 2500 {
			f.blob(folder, id)
		}
		f.hold(end)
		before := f.keys()
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		report, err := janitor.Sweep(ctx, f.spy(func(call, _ string) error {
			if call == "delete" {
				cancel()
			}
			return nil
		}), janitor.Config{})
		if !errors.Is(err, context.Canceled) || len(report.Errors) > 0 || report.Deleted.Blobs.Count > 0 {
			t.Errorf("Sweep = %+v, %v", report, err)
		}
		f.wantKeys(before...)
	})
}

type uploads struct {
	blobstore.Driver
	idleSince time.Time
	dryRun    bool
}

func (u *uploads) AbortUploads(_ context.Context, idleSince time.Time, dryRun bool) (int, error) {
	u.idleSince, u.dryRun = idleSince, dryRun
	return 3, nil
}

func TestAbandonedUploads(t *testing.T) {
	for _, dryRun := range []bool{true, false} {
		driver := &uploads{Driver: newFixture(t).store.Driver()}
		f := fixtureOn(t, blobstore.New(driver))
		f.equal("Uploads", f.sweep(janitor.Config{Now: end, DryRun: dryRun}).Deleted.Uploads, 3)
		f.equal("the call", []any{driver.idleSince, driver.dryRun}, []any{end.Add(-day), dryRun})
	}
}

func TestNegativeSettingsAreRefused(t *testing.T) {
	f := newFixture(t)
	key := f.blob(folder, "m")
	for _, config := range []janitor.Config{{Grace: -1}, {MaxAge: -1}} {
		if _, err := janitor.Sweep(t.Context(), f.store, config); err == nil {
			t.Errorf("Sweep took %+v", config)
		}
	}
	f.wantKeys(key)
}
