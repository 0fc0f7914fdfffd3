package ledger

import (
	"errors"
	"flag"
	"io"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/codec/encrypt"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
)

var create = flag.Bool("create", false, "write the fixtures that are missing")

var (
	sampleTime     = time.Date(2027, 1, 2, 15, 4, 5, 0, time.UTC)
	sampleFolder   = layout.NewFolder(databus.Topic("Invoices"), sampleTime, databus.DefaultRetention)
	sampleEnvelope = &databus.Envelope{
		ID: "invoice-7", Type: "Invoice", ContentType: "application/json",
		Headers: map[string]string{"tenant": "a", "raw": "\xff\x00"}, Body: []byte(`{"total":12}`),
	}
	sampleKey      = LetterKey{Identity: Identify(databus.Queue("billing"), sampleEnvelope, 2), Folder: sampleFolder}
	sampleFailures = []Failure{{Time: sampleTime, Attempt: 4, Error: "no customer 42"}}
	sampleLetter   = Letter{
		ID: "invoice-7", Type: "Invoice", Queue: "billing", Topic: "Invoices", State: Dead, Time: sampleTime,
		Reason: "attempts-exhausted", Error: "no customer 42", Attempts: 4, Failures: sampleFailures,
		Stack: "goroutine 1", Host: "worker-1", TraceID: strings.Repeat("ab", 16),
	}
	sampleCounter = Counter{
		Attempts: 4, Crashes: 1, Due: sampleTime, UnavailableSince: sampleTime, MissingSince: sampleTime,
		Transitions: []time.Time{sampleTime}, Failures: sampleFailures,
	}
	sampleMarks = []Mark{
		{Destination: sampleFolder.Destination, Holder: Outbox("shop")},
		{Destination: sampleFolder.Destination, Holder: "queue.billing", CaughtUp: sampleTime},
	}
	sampleSweep = Sweep{Started: sampleTime, Finished: sampleTime.Add(time.Second), DeletedBlobs: 1, DeletedBytes: 2, HeldBlobs: 3, HeldBytes: 4, Errors: 5}
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s = %+v, want %+v", what, got, want)
	}
}

func contents(t *testing.T, store *blobstore.Store) map[string][]byte {
	t.Helper()
	all := map[string][]byte{}
	for entry, err := range store.Walk(t.Context(), "") {
		must(t, err)
		r, err := store.Get(t.Context(), entry.Key)
		must(t, err)
		all[entry.Key], err = io.ReadAll(r)
		must(t, err, r.Close())
	}
	return all
}

func storeOf(t *testing.T, objects map[string][]byte) *blobstore.Store {
	t.Helper()
	store := memstore.New()
	for key, data := range objects {
		must(t, store.PutBytes(t.Context(), key, data))
	}
	return store
}

// samples returns one of each object, as this version writes it.
func samples(t *testing.T, cipher codec.Cipher) map[string][]byte {
	t.Helper()
	ctx, l := t.Context(), New(memstore.New(), cipher)
	to := sampleFolder.Destination
	must(t, l.PutLetter(ctx, sampleKey, sampleLetter, sampleEnvelope))
	_, err := New(l.store, nil).ArchiveLetter(ctx, sampleKey, sampleTime.AddDate(0, 1, 0))
	must(t, err,
		l.PutLetter(ctx, sampleKey, sampleLetter, sampleEnvelope),
		l.PutLetter(ctx, LetterKey{Identity: sampleKey.Identity}, sampleLetter, sampleEnvelope),
		l.SetCounter(ctx, sampleKey.Identity, sampleCounter),
		l.Hold(ctx, sampleFolder, sampleTime.Add(time.Hour)),
		l.EnsureMark(ctx, to, Outbox("shop")),
		l.SetLastSweep(ctx, sampleSweep),
	)
	for probe := range 1 + Confirmations {
		must(t, l.SawEmpty(ctx, to, "queue.billing", sampleTime.Add(time.Duration(probe)*ConfirmAfter)))
	}
	return contents(t, l.store)
}

// fixture is a store's objects by key. It never changes once it is released.
func fixture(t *testing.T, name string, cipher codec.Cipher) (objects map[string][]byte) {
	t.Helper()
	text, err := os.ReadFile("testdata/" + name)
	if errors.Is(err, os.ErrNotExist) && *create {
		text, err = json.Marshal(samples(t, cipher), json.Deterministic(true), jsontext.WithIndent("  "))
		must(t, err)
		err = os.WriteFile("testdata/"+name, append(text, '\n'), 0o600)
	}
	must(t, err, json.Unmarshal(text, &objects))
	return objects
}

func testKeys(t *testing.T) codec.Cipher {
	t.Helper()
	keys, err := encrypt.Load("testdata/test-only-v1.keyset")
	must(t, err)
	return keys
}

func TestWritesVersion1(t *testing.T) {
	got, want := samples(t, nil), fixture(t, "store-v1.json", nil)
	maps.DeleteFunc(got, func(key string, _ []byte) bool { return strings.HasPrefix(key, knownRoot) }) // which version 1 ignores
	equal(t, "the keys", slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
	for key := range want {
		equal(t, key, string(got[key]), string(want[key]))
	}
}

func TestReadsVersion1(t *testing.T) {
	for name, cipher := range map[string]codec.Cipher{"store-v1.json": nil, "store-v1-sealed.json": testKeys(t)} {
		t.Run(name, func(t *testing.T) {
			ctx, l := t.Context(), New(storeOf(t, fixture(t, name, cipher)), cipher)
			letters := slices.Concat(collect(t, l.DeadLetters(ctx)), collect(t, l.ArchivedLetters(ctx)))
			archived := sampleKey
			archived.ArchivedUntil = layout.HourOf(sampleTime.AddDate(0, 1, 0))
			equal(t, "the letters", letters, []LetterKey{{Identity: sampleKey.Identity}, sampleKey, archived})
			for _, key := range letters {
				letter, envelope, err := l.OpenLetter(ctx, key)
				must(t, err)
				equal(t, key.String(), letter, sampleLetter)
				equal(t, key.String(), envelope, sampleEnvelope)
			}

			equal(t, "the counters", collect(t, l.Counters(ctx)), []Identity{sampleKey.Identity})
			equal(t, "the holds", collect(t, l.Holds(ctx, sampleFolder)), []layout.Hour{sampleFolder.Hour + 1})
			counter, _, counterErr := l.Counter(ctx, sampleKey.Identity)
			marks, marksErr := l.Marks(ctx, "")
			sweep, _, sweepErr := l.LastSweep(ctx)
			must(t, counterErr, marksErr, sweepErr)
			equal(t, "the counter", counter, sampleCounter)
			equal(t, "the marks", marks, sampleMarks)
			equal(t, "the last sweep", sweep, sampleSweep)
		})
	}
}

func TestNewerVersionIsReportedAndUntouched(t *testing.T) {
	newer := samples(t, nil)
	for key := range newer {
		newer[key] = []byte("claimbus-ledger/2 packed\nanything")
	}
	ctx, l, to := t.Context(), New(storeOf(t, newer), nil), sampleFolder.Destination
	errs := map[string]error{
		"SawEmpty":     l.SawEmpty(ctx, to, "queue.billing", time.Now()),
		"SetMark":      l.SetMark(ctx, sampleMarks[0]),
		"SetLastSweep": l.SetLastSweep(ctx, Sweep{}),
	}
	_, errs["Letter"] = l.Letter(ctx, sampleKey)
	_, _, errs["OpenLetter"] = l.OpenLetter(ctx, sampleKey)
	_, _, errs["Counter"] = l.Counter(ctx, sampleKey.Identity)
	_, errs["Marks"] = l.Marks(ctx, to)
	_, _, errs["LastSweep"] = l.LastSweep(ctx)
	for call, err := range errs {
		if !errors.Is(err, databus.ErrNewerFormat) {
			t.Errorf("%s = %v, want ErrNewerFormat", call, err)
		}
	}
	must(t, l.EnsureMark(ctx, to, "queue.billing"))
	equal(t, "the store", contents(t, l.store), newer)
}

func TestSealedLetter(t *testing.T) {
	ctx, objects := t.Context(), samples(t, testKeys(t))
	for key, data := range objects {
		if strings.Contains(string(data), "customer") {
			t.Errorf("%s is readable", key)
		}
	}
	other := sampleKey
	other.Generation++
	objects[other.String()] = objects[sampleKey.String()]
	store := storeOf(t, objects)
	if _, err := New(store, nil).Letter(ctx, sampleKey); !errors.Is(err, codec.ErrUnknownKey) {
		t.Errorf("with no keys: %v, want ErrUnknownKey", err)
	}
	if _, err := New(store, testKeys(t)).Letter(ctx, other); !errors.Is(err, databus.ErrCorrupt) {
		t.Errorf("under another key: %v, want ErrCorrupt", err)
	}
}

func TestCutLetterIsCorrupt(t *testing.T) {
	record := samples(t, nil)[sampleKey.String()]
	for n := range len(record) - 1 {
		l := New(storeOf(t, map[string][]byte{sampleKey.String(): record[:n]}), nil)
		if _, _, err := l.OpenLetter(t.Context(), sampleKey); !errors.Is(err, databus.ErrCorrupt) {
			t.Fatalf("cut to %d bytes: %v, want ErrCorrupt", n, err)
		}
	}
}
