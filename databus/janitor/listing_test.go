package janitor_test

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/layout"
	"github.com/claimbus/claimbus/internal/ledger"
)

// capped ends each listing after limit entries, in order and without a word.
type capped struct {
	blobstore.Driver
	limit int
}

func (c capped) List(ctx context.Context, dir string) iter.Seq2[blobstore.Entry, error] {
	var entries []blobstore.Entry
	for entry := range c.Driver.List(ctx, dir) {
		entries = append(entries, entry)
	}
	slices.SortFunc(entries, func(a, b blobstore.Entry) int { return strings.Compare(a.Key, b.Key) })
	if strings.HasPrefix(dir, "dead/") { // so that the two listings show other messages
		slices.Reverse(entries)
	}
	return func(yield func(blobstore.Entry, error) bool) {
		for _, entry := range entries[:min(len(entries), c.limit)] {
			if !yield(entry, nil) {
				return
			}
		}
	}
}

func TestLettersBeyondACutListingKeepTheirBlobs(t *testing.T) {
	f := newFixture(t)
	for id := range 210 {
		f.blob(folder, id)
		f.letter(folder, fmt.Sprint(id))
	}
	report := fixtureOn(t, blobstore.New(capped{f.store.Driver(), 200})).sweep(janitor.Config{})
	f.equal("deleted", report.Deleted.Blobs.Count, int64(0))

	f.blob(folder, "handled")
	f.equal("deleted with whole listings", f.sweep(janitor.Config{}).Deleted.Blobs.Count, int64(1))
}

func TestHoldBeyondACutListingKeepsItsBlob(t *testing.T) {
	f := newFixture(t)
	f.blob(folder, "m")
	for hour := range 250 {
		f.hold(end.Add(time.Duration(hour) * time.Hour))
	}
	cut := fixtureOn(t, blobstore.New(capped{f.store.Driver(), 100}))
	for range 4 {
		report := cut.sweep(janitor.Config{Now: end.Add(250 * time.Hour)})
		f.equal("deleted while held", report.Deleted.Blobs.Count, int64(0))
	}
	cut.sweep(janitor.Config{})
	f.wantKeys(lastRun)
}

// An SMB client may delete a file in order to rename another over it.
func TestRecordThatIsMissingForAMomentKeepsItsBlob(t *testing.T) {
	const moment = 2 // store calls
	now := time.Now()
	for key, record := range map[string]string{
		"marks/queue.orders/queue.orders":                              "claimbus-ledger/1\n{}",
		"holds/" + folder.String() + "/" + layout.HourOf(now).String(): "",
	} {
		for from, calls := 1, 1; from <= calls; from++ {
			f := newFixture(t)
			blob := f.blob(folder, "m")
			f.put(key, record)
			calls = 0
			fixtureOn(t, f.spy(func(string, string) error {
				calls++
				switch calls {
				case from:
					f.must(f.store.Delete(t.Context(), key))
				case from + moment:
					f.put(key, record)
				}
				return nil
			})).sweep(janitor.Config{})
			if !slices.Contains(f.keys(), blob) {
				t.Errorf("lost a blob when %s went missing at call %d", key, from)
			}
		}
	}
}

func TestMarkThatWasLostIsNotForgotten(t *testing.T) {
	f := newFixture(t)
	f.blob(folder, "m")
	f.mark("a", time.Now())
	f.must(f.store.Delete(t.Context(), "marks/queue.orders/a")) // its writer was killed in that moment
	f.equal("held", f.sweep(janitor.Config{}).Held.Count, int64(1))
	f.must(f.ledger.ForgetMark(t.Context(), orders, "a"))
	f.sweep(janitor.Config{})
	f.wantKeys(lastRun)
}

func TestUnknownSubscriberGivesWayToOneOnItsBroker(t *testing.T) {
	f, ctx, paid := newFixture(t), t.Context(), folder
	paid.Destination = databus.Topic("paid")
	f.blob(paid, "m")
	f.must(f.ledger.ExpectSubscriber(ctx, paid.Destination, ledger.Broker{ID: "amqp/production"}))
	for _, step := range []struct {
		broker string
		held   int64
	}{{"amqp/staging/1", 1}, {"amqp/production/2", 0}} {
		f.must(f.ledger.SetMark(ctx, ledger.Mark{Destination: paid.Destination, Holder: "queue.a", CaughtUp: time.Now(), Broker: ledger.Broker{ID: step.broker}}))
		f.equal("held with a subscriber on "+step.broker, f.sweep(janitor.Config{}).Held.Count, step.held)
	}
	f.wantKeys("marks/topic.paid/queue.a", lastRun)
}
