package outbox_test

import (
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	st "github.com/claimbus/claimbus/bus/internal/staging/stagingtest"
	"github.com/claimbus/claimbus/bus/outbox"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// sendGrouped sends messages whose group is what comes before "-" in the ID.
func (f *fixture) sendGrouped(tx *sql.Tx, ids ...string) error {
	for _, id := range ids {
		group, _, _ := strings.Cut(id, "-")
		if _, err := f.Send(f.t.Context(), tx, "orders", st.Order{}, bus.WithID(id), bus.WithGroup(group)); err != nil {
			return err
		}
	}
	return nil
}

func (f *fixture) commitGrouped(ids ...string) {
	f.t.Helper()
	tx := f.db.Open(f.t)
	st.Must(f.t, f.sendGrouped(tx, ids...))
	st.Must(f.t, tx.Commit())
}

func numbered(group string, n int) (ids []string) {
	for i := range n {
		ids = append(ids, fmt.Sprint(group, "-", i))
	}
	return ids
}

func testCommitOrder(t *testing.T, open func() st.Database) {
	db := open()
	if db.Kind == outbox.SQLite {
		t.Skip("SQLite has one writer at a time")
	}
	f := plainFixture(t, db)
	accepted := f.broker.Record(t, "orders", nil)
	for _, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelSerializable} {
		slow, err := db.BeginTx(t.Context(), &sql.TxOptions{Isolation: level})
		st.Must(t, err)
		quick, err := db.BeginTx(t.Context(), &sql.TxOptions{Isolation: level})
		st.Must(t, err)
		a, b := fmt.Sprint("a", int(level)), fmt.Sprint("b", int(level))
		st.Must(t, f.sendGrouped(slow, a+"-2", b+"-1", a+"-3"))
		st.Must(t, f.sendGrouped(quick, b+"-0", a+"-0", a+"-1"))
		st.Must(t, errors.Join(quick.Commit(), slow.Commit()))
	}
	st.Background(t, f.Relay)
	accepted.Expect(t, map[string]int{"a2": 4, "b2": 2, "a6": 4, "b6": 2})
}

// testOrderAmongRelays has a broker that fails now and then, in each way.
func testOrderAmongRelays(t *testing.T, open func() st.Database) {
	f := plainFixture(t, open())
	var sends atomic.Int64
	accepted := f.broker.Record(t, "orders", func(string) error {
		switch sends.Add(1) {
		case 20, 170:
			return errors.New("refused")
		case 50, 51, 300:
			return transport.ErrDenied
		}
		return nil
	})
	for range 3 {
		st.Background(t, f.Relay)
	}
	want := map[string]int{}
	for n := range 40 {
		var ids []string
		for _, group := range strings.Split("abcdefghij", "") {
			ids = append(ids, fmt.Sprint(group, "-", n))
			want[group]++
		}
		f.commitGrouped(ids...)
	}
	accepted.Expect(t, want)
	f.awaitWaiting(0)
}

func testStuckGroup(t *testing.T, open func() st.Database) {
	for _, refusal := range []error{errors.New("refused"), transport.ErrDenied} {
		f := plainFixture(t, open())
		var mended atomic.Bool
		accepted := f.broker.Record(t, "orders", func(id string) error {
			if id == "stuck-1" && !mended.Load() {
				return refusal
			}
			return nil
		})
		f.commitGrouped(slices.Concat(numbered("stuck", 400), numbered("free", 40))...)
		f.commit("orders", "loose-", 1)
		st.Background(t, f.Relay)
		accepted.Expect(t, map[string]int{"stuck": 1, "free": 40, "loose": 1})
		f.awaitWaiting(399)
		mended.Store(true)
		accepted.Expect(t, map[string]int{"stuck": 400, "free": 40, "loose": 1})
	}
}

// testOrderAfterLostLease has one relay take over from another that hangs.
func testOrderAfterLostLease(t *testing.T, open func() st.Database) {
	db := open()
	settings := outbox.Config{Lease: time.Hour}
	hanging, other := newFixture(t, db, bus.Config{}, settings), newFixture(t, db, bus.Config{}, settings)
	hangs, end := make(chan struct{}), make(chan struct{})
	defer close(end)
	hang := sync.OnceFunc(func() { close(hangs) })
	hanging.broker.Record(t, "orders", func(string) error {
		hang()
		<-end
		return transport.ErrDenied // what it accepted would be missing from the other broker
	})
	accepted := other.broker.Record(t, "orders", nil)
	hanging.commitGrouped(numbered("a", 50)...)
	st.Background(t, hanging.Relay)
	<-hangs

	st.Background(t, other.Relay)
	other.commitGrouped("b-0")
	// Either relay may have taken it.
	st.Eventually(t, "a relay has looked past the group", func() bool {
		return db.Number(t, "SELECT count(*) FROM claimbus_outbox_messages WHERE deliveries = 0") <= 34
	})
	if got := accepted.Counts()["a"]; got > 0 {
		t.Fatalf("%d messages overtook the one that hangs", got)
	}
	st.Eventually(t, "the other relay has the group", func() bool {
		if accepted.Counts()["a"] == 0 {
			db.Do(t, "UPDATE claimbus_outbox_lines SET free_at = 1")
		}
		return accepted.Counts()["a"] > 0
	})
}

func testOrderWithoutDDL(t *testing.T, open func() st.Database) {
	owner := open()
	if owner.Kind == outbox.SQLite {
		t.Skip("SQLite has no roles")
	}
	owner.Load(t, "v1")
	owner.Do(t, "DELETE FROM claimbus_outbox_messages; REVOKE ALL ON SCHEMA public FROM PUBLIC")
	as := func(grants string) *fixture {
		const everyone = "GRANT USAGE ON SCHEMA public TO @; GRANT SELECT ON claimbus_schema, claimbus_outbox_identity, claimbus_outbox_queues TO @;"
		return plainFixture(t, st.Postgres(t, testsvc.PostgresRole(t, owner.Location, everyone+grants)))
	}
	sender := as("GRANT SELECT, INSERT ON claimbus_outbox_messages TO @")
	relay := as("GRANT SELECT, UPDATE, DELETE ON claimbus_outbox_messages TO @; GRANT INSERT ON claimbus_outbox_queues TO @")
	accepted := relay.broker.Record(t, "orders", nil)
	st.Background(t, relay.Relay)
	sender.commit("orders", "loose-", 1)
	accepted.Expect(t, map[string]int{"loose": 1})

	tx := sender.db.Open(t)
	if err := sender.sendGrouped(tx, "a-0"); !errors.Is(err, bus.ErrDenied) || !strings.Contains(err.Error(), "OrderSchema") {
		t.Errorf("got %v", err)
	}
	st.Must(t, tx.Rollback())

	script, err := outbox.OrderSchema(outbox.Postgres, outbox.Config{})
	st.Must(t, err)
	owner.Do(t, script) // and no new grant or restart
	sender.commitGrouped("a-0", "a-1")
	accepted.Expect(t, map[string]int{"loose": 1, "a": 2})
}
