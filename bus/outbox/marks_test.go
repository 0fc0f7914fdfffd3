package outbox_test

import (
	"context"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	st "github.com/claimbus/claimbus/bus/internal/staging/stagingtest"
	"github.com/claimbus/claimbus/bus/outbox"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/ledger"
)

// These tests publish, because a topic with no subscriber has no other mark.

func (f *fixture) mark(topic string) time.Time {
	f.t.Helper()
	marks, err := ledger.Of(f.bus.DataBus()).Marks(f.t.Context(), databus.Topic(topic))
	if err != nil || len(marks) != 1 {
		f.t.Fatalf("the marks of %s are %v (%v)", topic, marks, err)
	}
	return marks[0].CaughtUp
}

// publish returns a time just after the message was sent.
func (f *fixture) publish(topic string) time.Time {
	f.t.Helper()
	tx := f.db.Open(f.t)
	st.Must(f.t, st.Sent(f.Publish(f.t.Context(), tx, topic, st.Large(0))))
	st.Must(f.t, tx.Commit())
	time.Sleep(2 * time.Millisecond) // times in headers are rounded up
	return time.Now()
}

// sweepNextYear runs the janitor long past the retention.
func (f *fixture) sweepNextYear() janitor.Report {
	f.t.Helper()
	report, err := janitor.Sweep(f.t.Context(), f.bus.Store(), janitor.Config{Now: time.Now().AddDate(1, 0, 0)})
	st.Must(f.t, err)
	return report
}

func testBlobsOutliveRetention(t *testing.T, open func() st.Database) {
	f, ctx := plainFixture(t, open()), t.Context()
	began := time.Now()
	first := f.publish("placed")
	f.publish("placed")
	tx := f.db.Open(t)
	st.Must(t, st.Sent(f.Publish(ctx, tx, "undone", st.Large(0))))
	st.Must(t, tx.Rollback())
	if report := f.sweepNextYear(); report.Held.Count != 3 || !f.mark("placed").IsZero() {
		t.Errorf("before any relay has run: %+v", report)
	}

	// Rows that a relay has leased still count.
	f.broker.Refuse(st.Down)
	st.Background(t, f.Relay)
	st.Eventually(t, "the rows are leased", func() bool { return f.broker.Refused() > 0 })
	st.Must(t, f.MoveMarks(ctx))
	if mark := f.mark("placed"); mark.After(first) {
		t.Errorf("the mark is %v, and a row from before %v is waiting", mark, first)
	}
	if f.mark("undone").IsZero() {
		t.Error("a send that was rolled back holds blobs for ever")
	}

	f.broker.Refuse(nil)
	f.awaitWaiting(0)
	drained := time.Now()
	st.Must(t, f.MoveMarks(ctx))
	if mark := f.mark("placed"); mark.Before(began) || mark.After(time.Now()) {
		t.Errorf("the mark is %v, and the outbox was empty at %v", mark, drained)
	}
}

func testOpenTransactionHolds(t *testing.T, open func() st.Database) {
	f, ctx := plainFixture(t, open()), t.Context()
	tx := f.db.Open(t)
	st.Must(t, st.Sent(f.Publish(ctx, tx, "placed", st.Large(0))))
	sent := time.Now()

	brief, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if f.db.Kind == outbox.Postgres {
		st.Must(t, f.MoveMarks(ctx))
	} else if f.MoveMarks(brief) == nil {
		t.Error("the marks moved without waiting for the transaction")
	}
	if mark := f.mark("placed"); mark.After(sent) {
		t.Errorf("the mark is %v, and a transaction from before %v is open", mark, sent)
	}

	st.Must(t, tx.Rollback())
	st.Background(t, f.Relay)
	st.Eventually(t, "a relay moves the mark", func() bool { return f.mark("placed").After(sent) })
}

func testOwnMark(t *testing.T, open func() st.Database) {
	config := bus.Config{Store: st.NewStore(t)}
	stuck, idle := newFixture(t, open(), config, outbox.Config{}), newFixture(t, open(), config, outbox.Config{})
	stuck.publish("placed")
	st.Must(t, idle.MoveMarks(t.Context()))
	if mark := stuck.mark("placed"); !mark.IsZero() {
		t.Errorf("another database's relay moved the mark to %v", mark)
	}
}

func testDamagedMarks(t *testing.T, open func() st.Database) {
	f, ctx := plainFixture(t, open()), t.Context()
	f.publish("placed")
	marks, err := ledger.Of(f.bus.DataBus()).Marks(ctx, "")
	st.Must(t, err)
	for key, record := range map[string]string{
		"marks/queue.a/queue.a":                         "torn",
		"marks/queue.b/queue.b":                         "claimbus-ledger/2\n",
		"marks/topic.placed/" + string(marks[0].Holder): "torn",
	} {
		st.Must(t, f.bus.Store().PutBytes(ctx, key, []byte(record)))
	}
	st.Must(t, f.MoveMarks(ctx))
	if f.mark("placed").IsZero() {
		t.Error("the outbox's mark did not move")
	}
}
