package outbox_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	st "github.com/claimbus/claimbus/bus/internal/staging/stagingtest"
	"github.com/claimbus/claimbus/bus/outbox"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func testSeveralRelays(t *testing.T, open func() st.Database) {
	f := plainFixture(t, open())
	got := st.Receive(t, f.bus, "orders")
	f.commit("orders", "backlog", 600)
	for range 3 {
		box, err := outbox.New(t.Context(), f.bus, f.db.DB, f.db.Kind, outbox.Config{})
		st.Must(t, err)
		st.Background(t, box.Relay)
	}
	for i := range 10 {
		f.commit("orders", fmt.Sprint(i, "-"), 20)
	}
	f.awaitWaiting(0)
	got.Await(t, 800)
	if _, n := got.Count(); n != 800 {
		t.Errorf("%d messages arrived, want 800", n)
	}
}

func testManyDestinations(t *testing.T, open func() st.Database) {
	db := open()
	db.SetMaxOpenConns(8)
	f := plainFixture(t, db)
	f.broker.Refuse(func(to transport.Address, _ *transport.Outgoing) error {
		if to.Name != "z" {
			return transport.ErrDenied
		}
		return nil
	})
	tx := db.Open(t)
	for i := range 70 { // more than a relay serves at once
		st.Must(t, st.Sent(f.Send(t.Context(), tx, fmt.Sprint("denied", i), st.Order{})))
	}
	st.Must(t, tx.Commit())
	f.commit("z", "", 1)
	st.Background(t, f.Relay)
	f.awaitWaiting(70)
}

func testRefusingDestination(t *testing.T, open func() st.Database) {
	f := newFixture(t, open(), bus.Config{}, outbox.Config{Lease: time.Second})
	refusals := map[string]error{"full": transport.ErrUnavailable, "denied": transport.ErrDenied}
	f.broker.Refuse(func(to transport.Address, _ *transport.Outgoing) error { return refusals[to.Name] })
	full, denied, fine := st.Receive(t, f.bus, "full"), st.Receive(t, f.bus, "denied"), st.Receive(t, f.bus, "fine")
	f.commit("full", "", 200)
	f.commit("denied", "", 200)
	f.commit("fine", "", 200)
	st.Background(t, f.Relay)
	fine.Await(t, 200)

	// Once it has been refused, a destination costs one row at a time, ever more rarely.
	const leases = "SELECT sum(deliveries) FROM claimbus_outbox_messages WHERE queue = 'queue.denied'"
	st.Eventually(t, "the refusal is seen", func() bool { return f.db.Number(t, leases) > 0 })
	time.Sleep(500 * time.Millisecond)
	began, before := time.Now(), f.db.Number(t, leases)
	time.Sleep(2 * time.Second)
	if n := f.db.Number(t, leases) - before; float64(n) > 200+5*time.Since(began).Seconds() {
		t.Errorf("%d rows were tried in %v", n, time.Since(began))
	}
	f.awaitWaiting(400)

	f.broker.Refuse(nil)
	full.Await(t, 200)
	denied.Await(t, 200)
	f.awaitWaiting(0)
}

func testRowsThatCannotBeSent(t *testing.T, open func() st.Database) {
	f := newFixture(t, open(), bus.Config{}, outbox.Config{Lease: time.Second})
	f.broker.Refuse(func(_ transport.Address, m *transport.Outgoing) error {
		switch {
		case strings.HasPrefix(m.ID, "refused"):
			return errors.New("never")
		case strings.HasPrefix(m.ID, "like an outage"):
			return transport.ErrDenied
		}
		return nil
	})
	got := st.Receive(t, f.bus, "orders")
	f.commit("orders", "damaged", 1)
	_, err := f.db.Exec("UPDATE claimbus_outbox_messages SET frame = $1", []byte("\x89CLBUS\x02from a newer version"))
	st.Must(t, err)
	f.commit("orders", "refused", 300)
	f.commit("orders", "like an outage", 2)
	f.commit("orders", "fine", 10)
	began := time.Now()
	st.Background(t, f.Relay)
	got.Await(t, 10)
	f.awaitWaiting(303)
	time.Sleep(time.Second)
	if n := f.broker.Refused(); float64(n) > 302*(2+time.Since(began).Seconds()) {
		t.Errorf("%d refusals in %v", n, time.Since(began))
	}

	f.broker.Refuse(nil)
	got.Await(t, 312)
	f.awaitWaiting(1)
}

func testSlowBroker(t *testing.T, open func() st.Database) {
	f := newFixture(t, open(), bus.Config{SendRate: 1}, outbox.Config{Lease: 3 * time.Second})
	got := st.Receive(t, f.bus, "orders")
	f.commit("orders", "", 6)
	st.Background(t, f.Relay)
	st.Background(t, f.Relay)
	f.awaitWaiting(0)
	got.Await(t, 6)
	if _, n := got.Count(); n != 6 {
		t.Errorf("%d messages arrived, want 6: a lease was not renewed", n)
	}
}

func testPauseAndClose(t *testing.T, open func() st.Database) {
	f := plainFixture(t, open())
	got := st.Receive(t, f.bus, "orders")
	f.bus.Pause()
	f.commit("orders", "", 3)
	stop := st.Background(t, f.Relay)
	st.Eventually(t, "the relay has tried twice", func() bool {
		return f.db.Number(t, "SELECT max(deliveries) FROM claimbus_outbox_messages") >= 2
	})
	if ids, _ := got.Count(); ids != 0 {
		t.Errorf("%d messages passed the pause", ids)
	}
	f.bus.Resume()
	got.Await(t, 3)
	stop()

	f.commit("orders", "late", 1)
	st.Must(t, f.bus.Close())
	if err := f.Relay(t.Context()); !errors.Is(err, bus.ErrClosed) {
		t.Errorf("got %v", err)
	}
	f.awaitWaiting(1)
}

func testDatabaseOutage(t *testing.T, open func() st.Database) {
	direct := open()
	if direct.Kind == outbox.SQLite {
		t.Skip("a file has no connection to cut")
	}
	proxy, db := direct.Proxied(t)
	f := plainFixture(t, direct)
	box, err := outbox.New(t.Context(), f.bus, db.DB, db.Kind, outbox.Config{Poll: 20 * time.Millisecond})
	st.Must(t, err)
	got := st.Receive(t, f.bus, "orders")
	st.Background(t, box.Relay)

	proxy.Refuse(true)
	proxy.Cut()
	f.commit("orders", "", 3)
	tries := proxy.Accepted()
	st.Eventually(t, "the relay has met the outage", func() bool { return proxy.Accepted() > tries+2 })
	proxy.Refuse(false)
	got.Await(t, 3)
}

// BenchmarkRelay drains a backlog in PostgreSQL to a broker in memory.
func BenchmarkRelay(b *testing.B) {
	db, ctx := st.Postgres(b, testsvc.Postgres(b).URL(b)), b.Context()
	broker := st.NewBroker().Transport
	box, err := outbox.New(ctx, st.Open(b, bus.Config{Transport: broker}), db.DB, db.Kind, outbox.Config{})
	st.Must(b, err)
	tx := db.Open(b)
	st.Must(b, st.Sent(box.Send(ctx, tx, "orders", st.Order{Scan: make([]byte, 750)})))
	st.Must(b, tx.Commit())
	db.Do(b, fmt.Sprintf(`INSERT INTO claimbus_outbox_messages (queue, visible_at, frame)
		SELECT queue, visible_at, frame FROM claimbus_outbox_messages, generate_series(2, %d)`, b.N))

	b.ResetTimer()
	st.Background(b, box.Relay)
	st.Eventually(b, "the outbox is empty", func() bool {
		ready, _ := broker.Ready(ctx, "orders")
		return ready >= b.N && db.Number(b, "SELECT count(*) FROM claimbus_outbox_messages") == 0
	})
	b.StopTimer()
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "msgs/s")
}
