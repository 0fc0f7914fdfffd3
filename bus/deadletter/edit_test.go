package deadletter_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/codec/encrypt"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

type invoice struct {
	Number   int64
	Currency string
	Pages    []databus.Blob
}

func (f fixture) actions(cipher codec.Cipher) (actions []ledger.Action) {
	f.Helper()
	for a, err := range ledger.New(f.store, cipher).Actions(f.Context()) {
		f.must(err)
		actions = append(actions, a)
	}
	return actions
}

func TestEditKeepsIdentityAndStreams(t *testing.T) {
	for name, cipher := range map[string]codec.Cipher{"plain": nil, "encrypted": encrypt.Generate()} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { editInvoice(fixtureOn(t, memstore.New(), cipher), cipher) })
		})
	}
}

func editInvoice(f fixture, cipher codec.Cipher) {
	const number = 1<<53 + 1 // a float64 would lose its last digit
	b, ctx, page := f.openBus(cipher), f.Context(), make([]byte, 100_000)
	rand.Read(page)
	var handled []string
	serve(f, b, "billing", func(m *bus.Message[invoice]) error {
		if m.Body.Currency != "EUR" {
			return bus.Permanent(errors.New("unknown currency"))
		}
		r, err := m.Body.Pages[1].Open(ctx)
		f.must(err)
		got, err := io.ReadAll(r)
		f.must(err)
		handled = append(handled, fmt.Sprint(m.ID, " ", m.Topic, " ", m.CorrelationID, " ", m.Headers, m.Body.Number, m.Body.Pages[0].Size(), bytes.Equal(got, page)))
		return nil
	}, "issued")
	_, err := b.Publish(ctx, "issued", invoice{number, "EURO", []databus.Blob{databus.FromBytes(page[1:]), databus.FromBytes(page)}},
		bus.WithID("a"), bus.WithCorrelationID("c"), bus.WithHeader("tenant", "wrong"), bus.WithHeader("stale", "x"))
	f.must(err)
	time.Sleep(time.Second)
	synctest.Wait()
	key := f.list(filter{})[0].Key
	m, err := f.box.Show(ctx, key)
	f.must(err)
	payload, err := m.Payload(ctx)
	f.must(err)

	for _, bad := range []deadletter.Edit{
		{}, {Body: []byte(`{"Number":`)}, {Body: []byte{}}, {Body: []byte(`{"a":1,"a":2}`)}, {Body: []byte(`{} {}`)},
		{Headers: map[string]string{"Claimbus-Attempt": "9"}}, {Body: payload.Body, Keep: -1},
	} {
		if _, err := f.box.Edit(ctx, b, key, bad, options{}); !errors.Is(err, deadletter.ErrInvalidEdit) {
			f.Errorf("%q: %v", bad.Body, err)
		}
	}
	body := strings.NewReplacer("EURO", "EUR", `["",`, "[\r\n\"YWJj\",").Replace(string(payload.Body))
	edit := deadletter.Edit{Body: []byte("\ufeff" + body), Headers: map[string]string{"tenant": "right"}}
	f.equal("a dry run", f.done(f.box.Edit(ctx, nil, key, edit, options{DryRun: true})), 1)
	f.wantIDs(filter{}, "a")
	f.equal("edited", f.done(f.box.Edit(ctx, b, key, edit, options{By: "on-call"})), 1)
	time.Sleep(time.Second)
	synctest.Wait()

	f.equal("handled", handled, []string{"a issued c map[tenant:right] 9007199254740993 3 true"})
	f.wantIDs(filter{})
	original, err := f.box.Show(ctx, f.list(filter{Archived: true})[0].Key)
	f.must(err)
	f.equal("the original", original.Envelope, m.Envelope)
	a := f.actions(cipher)
	f.equal("the record", []any{len(a), a[0].Kind, a[0].By, a[0].Selection, a[0].Messages},
		[]any{1, ledger.Edited, "on-call", "changed the body, header stale, header tenant", []ledger.Subject{{ID: "a", Queue: "billing"}}})
}

func TestEditThatDiesAgainIsANewLetter(t *testing.T) {
	run(t, func(f fixture) {
		b := f.openBus(nil)
		serve(f, b, "billing", func(m *bus.Message[invoice]) error { return bus.Permanent(errors.New(m.Body.Currency[:3])) })
		_, err := b.Send(f.Context(), "billing", invoice{Currency: "old"}, bus.WithID("a"))
		f.must(err)
		time.Sleep(time.Second)
		large := fmt.Appendf(nil, `{"Currency":"new%s"}`, strings.Repeat(rand.Text(), 1000))
		f.done(f.box.Edit(f.Context(), b, f.list(filter{})[0].Key, deadletter.Edit{Body: large}, options{}))
		time.Sleep(time.Second)
		again := f.list(filter{})
		f.equal("the new letter", []any{len(again), again[0].Error, again[0].Replays}, []any{1, "new", 1})
		f.equal("the original", f.list(filter{Archived: true})[0].Error, "old")
	})
}

func TestSelectingByHeader(t *testing.T) {
	run(t, func(f fixture) {
		b := f.openBus(nil)
		serve(f, b, "billing", func(*bus.Message[invoice]) error { return bus.Permanent(errors.New("no")) })
		for id, customer := range map[string]string{"a": "acme", "b": "acme", "c": "Acme", "d": ""} {
			_, err := b.Send(f.Context(), "billing", invoice{}, bus.WithID(id), bus.WithHeader("Customer", customer), bus.WithHeader("id", id))
			f.must(err)
		}
		time.Sleep(time.Second)
		acme := filter{Headers: map[string]string{"customer": "acme"}}
		f.wantIDs(acme, "a", "b")
		f.wantIDs(filter{Headers: map[string]string{"customer": "acme", "id": "b"}}, "b")
		f.wantIDs(filter{Headers: map[string]string{"customer": ""}}, "d")
		f.wantIDs(filter{Headers: map[string]string{"absent": ""}})
		f.equal("discarded", f.done(f.box.Discard(f.Context(), acme, options{})), 2)
		f.wantIDs(filter{}, "c", "d")
		f.equal("the record", f.actions(nil)[0].Selection, "by header customer")
	})
}

func TestEachChangeIsRecorded(t *testing.T) {
	run(t, func(f fixture) {
		const many = 2100
		ctx := f.Context()
		for i := range many {
			f.put(ledger.Letter{ID: fmt.Sprint(i)})
		}
		f.done(f.box.Discard(ctx, filter{}, options{DryRun: true}))
		f.done(f.box.Discard(ctx, filter{Endpoint: "none"}, options{}))
		f.equal("records of no change", len(f.actions(nil)), 0)

		var last string
		f.done(f.box.Archive(ctx, filter{}, 0, options{Each: func(l deadletter.Letter, _ error) { last = l.ID }}))
		time.Sleep(day)
		f.done(f.box.Discard(ctx, filter{IDs: []string{last}}, options{By: "on-call"}))
		a := f.actions(nil)
		f.equal("the newest", []any{len(a), a[0].Kind, a[0].By, a[0].Done}, []any{2, ledger.Discarded, "on-call", 1})
		f.equal("the first", []any{a[1].Kind, a[1].Done, len(a[1].Messages), a[1].Finished.IsZero(), strings.Contains(a[1].By, "@")},
			[]any{ledger.Archived, many, 1000, false, true})

		var kinds []ledger.ActionKind
		for a, err := range ledger.New(f.store, nil).ActionsOn(ctx, last) {
			f.must(err)
			kinds = append(kinds, a.Kind)
		}
		f.equal("what was done to the last", kinds, []ledger.ActionKind{ledger.Discarded, ledger.Archived})
	})
}
