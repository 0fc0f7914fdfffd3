package deadletter_test

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/deadletter"
	_ "github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

const day = 24 * time.Hour

type (
	filter  = deadletter.Filter
	options = deadletter.Options
	result  = deadletter.Result
)

type fixture struct {
	*testing.T
	store *blobstore.Store
	box   *deadletter.Box
}

// run gives test an empty store, on a fake clock.
func run(t *testing.T, test func(f fixture)) {
	synctest.Test(t, func(t *testing.T) { test(fixtureOn(t, memstore.New(), nil)) })
}

func fixtureOn(t *testing.T, store *blobstore.Store, cipher codec.Cipher) fixture {
	box, err := deadletter.New(databus.Config{Store: store, Cipher: cipher})
	f := fixture{t, store, box}
	f.must(err)
	return f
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

// done returns the count of a change that must have had no trouble.
func (f fixture) done(r result, err error) int {
	f.Helper()
	f.must(err)
	return r.Done
}

// put stores a letter that by default died just now, at billing.
func (f fixture) put(l ledger.Letter) string {
	l.Queue, l.State, l.Time = cmp.Or(l.Queue, "billing"), cmp.Or(l.State, ledger.Dead), cmp.Or(l.Time, time.Now())
	e := &databus.Envelope{ID: l.ID, Type: l.Type, Body: []byte("{}")}
	key := ledger.LetterKey{Identity: ledger.Identify(databus.Queue(l.Queue), e, 0)}
	f.must(ledger.New(f.store, nil).PutLetter(f.Context(), key, l, e))
	return key.String()
}

func (f fixture) list(selected filter) (letters []deadletter.Letter) {
	f.Helper()
	for l, err := range f.box.List(f.Context(), selected) {
		f.must(err)
		letters = append(letters, l)
	}
	return letters
}

func (f fixture) wantIDs(selected filter, want ...string) {
	f.Helper()
	var ids []string
	for _, l := range f.list(selected) {
		ids = append(ids, l.ID)
	}
	if slices.Sort(ids); !slices.Equal(ids, want) {
		f.Errorf("%+v selects %q, want %q", selected, ids, want)
	}
}

func (f fixture) openBus(cipher codec.Cipher) *bus.Bus {
	b, err := bus.Open(f.Context(), bus.Config{
		TransportURL: "mem://", Store: f.store, Cipher: cipher, MaxMessageSize: 4096, Retention: time.Hour, Logger: slog.New(slog.DiscardHandler),
	})
	f.must(err)
	f.Cleanup(func() { f.must(b.Close()) })
	return b
}

func serve[T any](f fixture, b *bus.Bus, queue string, handle func(*bus.Message[T]) error, topics ...string) {
	ep := b.Endpoint(queue, bus.EndpointConfig{Topics: topics})
	bus.Handle(ep, func(_ context.Context, m *bus.Message[T]) error { return handle(m) })
	go func() {
		if err := ep.Run(f.Context()); err != nil {
			f.Error(err)
		}
	}()
	synctest.Wait()
}
