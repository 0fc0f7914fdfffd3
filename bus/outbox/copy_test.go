package outbox_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	st "github.com/claimbus/claimbus/bus/internal/staging/stagingtest"
	"github.com/claimbus/claimbus/bus/outbox"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

func (f *fixture) marks(topic string) map[ledger.Holder]time.Time {
	f.t.Helper()
	marks, err := ledger.Of(f.bus.DataBus()).Marks(f.t.Context(), databus.Topic(topic))
	st.Must(f.t, err)
	byHolder := map[ledger.Holder]time.Time{}
	for _, m := range marks {
		byHolder[m.Holder] = m.CaughtUp
	}
	return byHolder
}

// testCopiedDatabase restores a dump beside the original, with the same store.
func testCopiedDatabase(t *testing.T, open func() st.Database) {
	ctx, config := t.Context(), bus.Config{Store: st.NewStore(t)}
	original := newFixture(t, open(), config, outbox.Config{})
	sent := original.publish("placed")

	// A sender that knows no locations marks with the ID alone.
	var id string
	st.Must(t, original.db.QueryRow("SELECT id FROM claimbus_outbox_identity").Scan(&id))
	st.Must(t, ledger.Of(original.bus.DataBus()).EnsureMark(ctx, databus.Topic("placed"), ledger.Outbox(id)))
	st.Must(t, original.MoveMarks(ctx))
	before := original.marks("placed")
	if len(before) != 2 || before[ledger.Outbox(id)].IsZero() {
		t.Fatalf("the original's marks are %v", before)
	}

	var log strings.Builder
	config.Logger = slog.New(slog.NewTextHandler(&log, nil))
	restored := open()
	original.db.CopyTo(t, restored)
	copied := newFixture(t, restored, config, outbox.Config{})
	st.Must(t, copied.MoveMarks(ctx))
	for _, want := range []string{"copy=", "original=", "claimbus marks forget topic.placed outbox." + id} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("the log lacks %q: %s", want, &log)
		}
	}
	// Were this a move, the original's marks could go now.
	for holder, mark := range copied.marks("placed") {
		if mark.After(sent) {
			t.Errorf("%s has passed a row that is waiting", holder)
		}
	}

	// The copy sends its row, and catches up alone.
	got := st.Receive(t, copied.bus, "orders", "placed")
	stop := st.Background(t, copied.Relay)
	got.Await(t, 1)
	copied.awaitWaiting(0)
	stop()
	st.Must(t, copied.MoveMarks(ctx))
	caughtUp := 0
	for holder, mark := range copied.marks("placed") {
		if was, theirs := before[holder]; theirs && !mark.Equal(was) {
			t.Errorf("the copy moved %s from %v to %v", holder, was, mark)
		} else if strings.HasPrefix(string(holder), "outbox.") && mark.After(sent) {
			caughtUp++
		}
	}
	if caughtUp != 1 {
		t.Errorf("%d marks of the copy have caught up, want 1", caughtUp)
	}
}
