package janitor_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/layout"
	"github.com/claimbus/claimbus/internal/ledger"
)

const (
	day      = 24 * time.Hour
	blobSize = 10
	lastRun  = "janitor/last-run"
)

var (
	orders = databus.Queue("orders")
	// folder is long past, with a retention of two hours, which counts from end.
	folder = layout.NewFolder(orders, time.Date(1999, 1, 2, 15, 0, 0, 0, time.UTC), 2*time.Hour)
	end    = folder.Hour.End()
)

type fixture struct {
	testing.TB
	store  *blobstore.Store
	ledger *ledger.Ledger
}

func newFixture(t testing.TB) fixture { return fixtureOn(t, memstore.New()) }

func fixtureOn(t testing.TB, store *blobstore.Store) fixture {
	return fixture{t, store, ledger.New(store, nil)}
}

func (f fixture) must(errs ...error) {
	f.Helper()
	if err := errors.Join(errs...); err != nil {
		f.Fatal(err)
	}
}

func (f fixture) equal(what string, got, want any) {
	f.Helper()
	if !reflect.DeepEqual(got, want) {
		f.Errorf("%s = %+v, want %+v", what, got, want)
	}
}

func (f fixture) put(key, data string) string {
	f.must(f.store.PutBytes(f.Context(), key, []byte(data)))
	return key
}

func blobKey(in databus.Folder, id any) string {
	return fmt.Sprintf("%s/%s.%s", in.Dir(), databus.MessageUUID(fmt.Sprint(id)), databus.Digest(nil))
}

func (f fixture) blob(in databus.Folder, id any) string { return f.put(blobKey(in, id), "0123456789") }

func (f fixture) mark(holder ledger.Holder, at time.Time) {
	f.must(f.ledger.SetMark(f.Context(), ledger.Mark{Destination: orders, Holder: holder, CaughtUp: at}))
}

func (f fixture) hold(at time.Time) { f.must(f.ledger.Hold(f.Context(), folder, at)) }

func (f fixture) letter(in databus.Folder, id string) ledger.LetterKey {
	e := &databus.Envelope{ID: id}
	key := ledger.LetterKey{Identity: ledger.Identify(orders, e, 0), Folder: in}
	f.must(f.ledger.PutLetter(f.Context(), key, ledger.Letter{ID: id}, e))
	return key
}

func (f fixture) archived(id string, until time.Time) string {
	key, err := f.ledger.ArchiveLetter(f.Context(), f.letter(folder, id), until)
	f.must(err)
	return key.String()
}

func (f fixture) sweep(config janitor.Config) janitor.Report {
	f.Helper()
	report, err := janitor.Sweep(f.Context(), f.store, config)
	f.must(err)
	return report
}

func (f fixture) keys() (keys []string) {
	for entry, err := range f.store.Walk(f.Context(), "") {
		f.must(err)
		if !strings.HasPrefix(entry.Key, "marks/known/") { // each goes with its mark
			keys = append(keys, entry.Key)
		}
	}
	slices.Sort(keys)
	return keys
}

func (f fixture) wantKeys(want ...string) {
	f.Helper()
	slices.Sort(want)
	f.equal("the store", f.keys(), want)
}

// spied asks before each call to a driver. A listing counts as one call for each
// 1,000 entries, as on S3.
type spied struct {
	blobstore.Driver
	before func(call, key string) error
}

func (f fixture) spy(before func(call, key string) error) *blobstore.Store {
	return blobstore.New(spied{f.store.Driver(), before})
}

func (s spied) Put(ctx context.Context, key string, r io.Reader, size int64) error {
	if err := s.before("put", key); err != nil {
		return err
	}
	return s.Driver.Put(ctx, key, r, size)
}

func (s spied) Get(ctx context.Context, key string, offset int64) (io.ReadCloser, error) {
	if err := s.before("get", key); err != nil {
		return nil, err
	}
	return s.Driver.Get(ctx, key, offset)
}

func (s spied) List(ctx context.Context, dir string) iter.Seq2[blobstore.Entry, error] {
	return func(yield func(blobstore.Entry, error) bool) {
		if err := s.before("list", dir); err != nil {
			yield(blobstore.Entry{}, err)
			return
		}
		n := 0
		for entry, err := range s.Driver.List(ctx, dir) {
			if n++; n > 1 && n%1000 == 1 {
				err = errors.Join(err, s.before("list", dir))
			}
			if !yield(entry, err) {
				return
			}
		}
	}
}

func (s spied) Delete(ctx context.Context, keys []string, errs []error) {
	if errs[0] = s.before("delete", keys[0]); errs[0] == nil {
		s.Driver.Delete(ctx, keys, errs)
	}
}
