package index

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t testing.TB, records *ledger.Ledger, n int, errorText string) ledger.LetterKey {
	e := &databus.Envelope{ID: fmt.Sprint("Order-", n), Headers: map[string]string{"Tenant": fmt.Sprint("t", n%100), "trace": databus.Digest(fmt.Append(nil, n))}}
	key := ledger.LetterKey{Identity: ledger.Identify(databus.Queue("billing"), e, 0)}
	letter := ledger.Letter{ID: e.ID, Type: "Charge", Queue: "billing", State: ledger.Dead, Time: time.Unix(int64(n), 0), Error: errorText}
	check(t, records.PutLetter(t.Context(), key, letter, e))
	return key
}

func readAll(t testing.TB, x *Index) []*Letter {
	x.Invalidate()
	<-x.Refresh()
	letters, progress := x.Letters()
	check(t, progress.Err)
	return letters
}

func TestAPassFollowsTheStore(t *testing.T) {
	store := memstore.New()
	records := ledger.New(store, nil)
	x := New(t.Context(), records, records.DeadLetters)
	gone := put(t, records, 1, "card 1 declined")
	put(t, records, 2, "card 2 declined")
	readAll(t, x)
	check(t, records.DeleteLetter(t.Context(), gone))
	put(t, records, 3, "Card expired")
	check(t, store.PutBytes(t.Context(), put(t, records, 4, "").String(), []byte("garbage")))
	letters := readAll(t, x)
	if read := x.Progress().Read; read != 2 {
		t.Errorf("it read %d letters, and two are new", read)
	}
	for q, want := range map[Query]string{
		{Text: "CARD"}: "Order-3 Order-2", {ID: "order-2"}: "Order-2", {Header: "tenant: t3"}: "Order-3", {Error: "declined"}: "Order-2",
		{Type: "charge", Since: time.Unix(3, 0)}: "Order-3", {Queue: "bill"}: "", {Reason: Unopened}: databus.MessageUUID("Order-4").String(),
	} {
		var ids []string
		for _, l := range Search(letters, q).Letters {
			ids = append(ids, l.ID)
		}
		if got := strings.Join(ids, " "); got != want {
			t.Errorf("%+v found %q, want %q", q, got, want)
		}
	}
}

func TestASearchSaysWhatItCouldNotSee(t *testing.T) {
	records := ledger.New(memstore.New(), nil)
	x := New(t.Context(), records, records.DeadLetters)
	x.textSize = textBudget - 1500 // room for one
	for n := range 3 {
		put(t, records, n, strings.Repeat("a", 1000)+"needle")
	}
	if found := Search(readAll(t, x), Query{Text: "needle"}); len(found.Letters) != 1 || found.Uncertain != 2 {
		t.Errorf("found %d, with %d in doubt", len(found.Letters), found.Uncertain)
	}
}

// BenchmarkSearch looks through 100,000 letters for text that none has.
func BenchmarkSearch(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc) / (1 << 20)
	}
	for _, size := range []int{100, 1000} {
		b.Run(fmt.Sprint("error-bytes=", size), func(b *testing.B) {
			records := ledger.New(memstore.New(), nil)
			for n := range 100_000 {
				put(b, records, n, fmt.Sprintf("Charging order %d: %s", n, strings.Repeat("the gateway failed. ", size/20)))
			}
			before, began := heap(), time.Now()
			x := New(b.Context(), records, records.DeadLetters)
			letters := readAll(b, x)
			reading, used := time.Since(began), heap()-before
			for b.Loop() {
				Search(letters, Query{Text: "the absent text"})
			}
			b.ReportMetric(used, "index-MiB")
			b.ReportMetric(reading.Seconds(), "reading-s")
			runtime.KeepAlive(x)
		})
	}
}
