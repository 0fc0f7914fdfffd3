package ledger

import (
	"bytes"
	"context"
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/databus"
)

func TestStoreAnswersToItsOwnIDs(t *testing.T) {
	ctx := t.Context()
	store, err := blobstore.Open(ctx, "mem://"+t.Name()+"/Production")
	must(t, err)
	right, wrong := New(store, nil), New(memstore.New(), nil)
	first, err := right.Prepare(ctx)
	must(t, err)
	second, err := right.createStoreID(ctx) // by a sender that raced with the first
	must(t, err)
	other, err := wrong.Prepare(ctx)
	must(t, err)

	copied := New(storeOf(t, contents(t, store)), nil)
	must(t, right.CheckStore(ctx, first), right.CheckStore(ctx, second), copied.CheckStore(ctx, first))
	must(t, wrong.CheckStore(ctx, ""), wrong.CheckStore(ctx, "../marks"))
	err = wrong.CheckStore(ctx, first)
	if !errors.Is(err, ErrWrongStore) || !strings.Contains(err.Error(), first) || !strings.Contains(err.Error(), other) || !strings.Contains(first, "-production-") {
		t.Errorf("CheckStore = %v", err)
	}
	equal(t, "the refusal that tools see", New(wrong.store, nil).Refusal(ctx).Error(), err.Error())
	must(t, wrong.AdoptStore(ctx, first), wrong.CheckStore(ctx, first), wrong.Refusal(ctx))
}

// endless has records that start as given, and never end.
type endless struct {
	blobstore.Driver
	start string
}

var filler = bytes.Repeat([]byte("A"), 32<<10)

func (endless) Read(p []byte) (int, error) { return copy(p, filler), nil }

func (e endless) Get(context.Context, string, int64) (io.ReadCloser, error) {
	return io.NopCloser(io.MultiReader(strings.NewReader(e.start), e)), nil
}

func TestEndlessRecordTakesLittleMemory(t *testing.T) {
	for _, start := range []string{`{"error":"`, "{}\n" + `{"body":"`} {
		l := New(blobstore.New(endless{start: plainRecord + start}), nil)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, _, err := l.OpenLetter(t.Context(), sampleKey)
		runtime.ReadMemStats(&after)
		if took := after.TotalAlloc - before.TotalAlloc; !errors.Is(err, databus.ErrCorrupt) || took > 8*maxRecord {
			t.Errorf("OpenLetter took %d MiB, and gave %v", took>>20, err)
		}
	}
}

func TestLongLetterOpens(t *testing.T) {
	ctx, l := t.Context(), New(memstore.New(), nil)
	body := make([]byte, maxRecord)
	must(t, l.PutLetter(ctx, sampleKey, sampleLetter, &databus.Envelope{Body: body}))
	_, e, err := l.OpenLetter(ctx, sampleKey)
	must(t, err)
	equal(t, "the body is whole", bytes.Equal(e.Body, body), true)
}
