package ledger

import (
	"context"
	"iter"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/databus"
)

func collect[T any](t *testing.T, listing iter.Seq2[Listed[T], error]) (all []T) {
	t.Helper()
	for listed, err := range listing {
		must(t, err)
		all = append(all, listed.Parsed)
	}
	return all
}

func TestMarkMovesOnTheSecondProbe(t *testing.T) {
	ctx, l, to := t.Context(), New(memstore.New(), nil), databus.Queue("q")
	for _, step := range []struct{ probe, want time.Time }{
		{sampleTime, time.Time{}},
		{sampleTime.Add(ConfirmAfter - time.Second), time.Time{}},
		{sampleTime.Add(ConfirmAfter), sampleTime},
		{sampleTime.AddDate(9, 0, 0), sampleTime.Add(ConfirmAfter)}, // a wrong clock
		{sampleTime.Add(time.Hour), sampleTime.Add(ConfirmAfter)},
		{sampleTime.Add(2 * time.Hour), sampleTime.Add(time.Hour)},
	} {
		must(t, l.SawEmpty(ctx, to, Holder(to), step.probe), l.EnsureMark(ctx, to, Holder(to)))
		marks, err := l.Marks(ctx, to)
		must(t, err)
		equal(t, "after a probe at "+step.probe.String(), marks, []Mark{{to, Holder(to), step.want}})
	}
	must(t, l.ForgetMark(ctx, to, Holder(to)))
	equal(t, "the store", len(contents(t, l.store)), 0)
}

func TestKeepHoldsEveryHourUntilReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, folder := New(memstore.New(), nil), databus.NewFolder(databus.Queue("q"), time.Now(), time.Hour)
		first, second := l.Keep(folder), l.Keep(folder)
		time.Sleep(90 * time.Minute)
		first()
		time.Sleep(time.Hour)
		second()
		time.Sleep(5 * time.Hour)
		equal(t, "the holds", collect(t, l.Holds(t.Context(), folder)), []databus.Hour{folder.Hour + 1, folder.Hour + 2})
	})
}

// beforeList calls hook ahead of each listing.
type beforeList struct {
	blobstore.Driver
	hook func()
}

func (d beforeList) List(ctx context.Context, dir string) iter.Seq2[blobstore.Entry, error] {
	d.hook()
	return d.Driver.List(ctx, dir)
}

func TestPinsSeeALetterThatIsBeingArchived(t *testing.T) {
	for _, moveAt := range []int{1, 2} {
		ctx, l, lists := t.Context(), New(memstore.New(), nil), 0
		must(t, l.PutLetter(ctx, sampleKey, sampleLetter, sampleEnvelope))
		watched := blobstore.New(beforeList{l.store.Driver(), func() {
			if lists++; lists == moveAt {
				_, err := l.ArchiveLetter(ctx, sampleKey, sampleTime)
				must(t, err)
			}
		}})
		pins, err := New(watched, nil).Pins(ctx, sampleFolder, sampleTime)
		must(t, err)
		equal(t, "the pins", pins, map[uuid.UUID]Pin{sampleKey.Message: {Dead: moveAt == 2, Archived: true}})
	}
}

func TestKeyOfAnotherShapePinsAndIsNotListed(t *testing.T) {
	ctx := t.Context()
	l := New(storeOf(t, map[string][]byte{
		sampleKey.String() + ".more": nil, strings.Replace(sampleKey.String(), "dead/", "archive/", 1) + ".someday": nil,
	}), nil)
	pins, err := l.Pins(ctx, sampleFolder, sampleTime)
	must(t, err)
	equal(t, "the pins", pins, map[uuid.UUID]Pin{sampleKey.Message: {Dead: true, Archived: true}})
	equal(t, "the letters", len(collect(t, l.DeadLetters(ctx)))+len(collect(t, l.ArchivedLetters(ctx))), 0)
}

func TestArchivingNeverDeletesTheOnlyCopy(t *testing.T) {
	ctx, l := t.Context(), New(memstore.New(), nil)
	must(t, l.PutLetter(ctx, sampleKey, sampleLetter, sampleEnvelope))
	for _, until := range []time.Time{{}, time.Unix(0, 0), sampleTime.AddDate(9000, 0, 0)} {
		if _, err := l.ArchiveLetter(ctx, sampleKey, until); err == nil {
			t.Errorf("archived until %v", until)
		}
	}
	archived, err := l.ArchiveLetter(ctx, sampleKey, sampleTime)
	must(t, err)
	if _, err := l.ArchiveLetter(ctx, archived, sampleTime); err == nil {
		t.Error("archived a letter onto itself")
	}
	equal(t, "the archive", collect(t, l.ArchivedLetters(ctx)), []LetterKey{archived})
	equal(t, "the objects", len(contents(t, l.store)), 1)
}
