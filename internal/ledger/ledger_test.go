package ledger

import (
	"context"
	"errors"
	"io"
	"iter"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/uuid"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
)

func collect[T any](t *testing.T, listing iter.Seq2[Listed[T], error]) (all []T) {
	t.Helper()
	for listed, err := range listing {
		must(t, err)
		all = append(all, listed.Parsed)
	}
	return all
}

func TestMarkMovesAfterThreeMoreProbes(t *testing.T) {
	ctx, l, to := t.Context(), New(memstore.New(), nil), databus.Queue("q")
	minute := func(n int) time.Time { return sampleTime.Add(time.Duration(n) * time.Minute) }
	var zero time.Time
	for _, step := range []struct{ probe, want time.Time }{
		{minute(0), zero},
		{minute(600), zero},
		{minute(605), zero}, // the same lease may hide a message from these
		{minute(629), zero},
		{minute(630), zero},
		{minute(9_000_000), minute(0)}, // a wrong clock
		{minute(660), minute(0)},
		{minute(690), minute(600)},
		{minute(720), minute(630)},
		{minute(750), minute(660)},
	} {
		must(t, l.SawEmpty(ctx, to, Holder(to), step.probe), l.EnsureMark(ctx, to, Holder(to)))
		marks, err := l.Marks(ctx, to)
		must(t, err)
		equal(t, "after a probe at "+step.probe.String(), marks, []Mark{{Destination: to, Holder: Holder(to), CaughtUp: step.want}})
	}
	must(t, l.ForgetMark(ctx, to, Holder(to)))
	equal(t, "the store", len(contents(t, l.store)), 0)
}

type noHolds struct{ blobstore.Driver }

func (d noHolds) Put(ctx context.Context, key string, r io.Reader, size int64) error {
	if strings.HasPrefix(key, holdRoot) {
		return blobstore.ErrDenied
	}
	return d.Driver.Put(ctx, key, r, size)
}

func TestNoProbeCountsWhileAMessageInHandHasNoHold(t *testing.T) {
	l, to := New(blobstore.New(noHolds{memstore.New().Driver()}), nil), databus.Queue("q")
	release := l.Keep(layout.NewFolder(to, time.Now().AddDate(0, -1, 0), time.Hour))
	if err := l.SawEmpty(t.Context(), to, Holder(to), time.Now()); !errors.Is(err, blobstore.ErrDenied) {
		t.Errorf("SawEmpty = %v, want ErrDenied", err)
	}
	equal(t, "the store", len(contents(t, l.store)), 0)
	release()
	must(t, l.SawEmpty(t.Context(), to, Holder(to), time.Now()))
}

func TestKeepHoldsEveryHourUntilReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, folder := New(memstore.New(), nil), layout.NewFolder(databus.Queue("q"), time.Now(), time.Hour)
		first, second := l.Keep(folder), l.Keep(folder)
		time.Sleep(90 * time.Minute)
		first()
		time.Sleep(time.Hour)
		second()
		time.Sleep(5 * time.Hour)
		equal(t, "the holds", collect(t, l.Holds(t.Context(), folder)), []layout.Hour{folder.Hour + 1, folder.Hour + 2})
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
		pins, _, err := New(watched, nil).Pins(ctx, sampleFolder, sampleTime)
		must(t, err)
		equal(t, "the pins", pins, map[uuid.UUID]Pin{sampleKey.Message: {Dead: moveAt == 2, Archived: true}})
	}
}

func TestKeyOfAnotherShapePinsAndIsNotListed(t *testing.T) {
	ctx := t.Context()
	l := New(storeOf(t, map[string][]byte{
		sampleKey.String() + ".more": nil, strings.Replace(sampleKey.String(), "dead/", "archive/", 1) + ".someday": nil,
	}), nil)
	pins, _, err := l.Pins(ctx, sampleFolder, sampleTime)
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
