package outbox_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"testing"
	"time"

	_ "github.com/claimbus/claimbus/blobstore/sqlstore/sqlite"
	"github.com/claimbus/claimbus/bus"
	st "github.com/claimbus/claimbus/bus/internal/staging/stagingtest"
	"github.com/claimbus/claimbus/bus/outbox"
	_ "github.com/claimbus/claimbus/bus/sqlqueue/sqlite"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func TestOutbox(t *testing.T) {
	t.Parallel()
	st.OnEach(t, map[string]func(*testing.T, func() st.Database){
		"CommitAndRollback":     testCommitAndRollback,
		"Options":               testOptions,
		"OneConnection":         testOneConnection,
		"WrongTransaction":      testWrongTransaction,
		"Schema":                testSchema,
		"LeastPermissions":      testLeastPermissions,
		"Version1":              testVersion1,
		"NewerVersion":          testNewerVersion,
		"SeveralRelays":         testSeveralRelays,
		"ManyDestinations":      testManyDestinations,
		"RefusingDestination":   testRefusingDestination,
		"RowsThatCannotBeSent":  testRowsThatCannotBeSent,
		"CommitOrder":           testCommitOrder,
		"OrderAmongRelays":      testOrderAmongRelays,
		"StuckGroup":            testStuckGroup,
		"OrderAfterLostLease":   testOrderAfterLostLease,
		"OrderWithoutDDL":       testOrderWithoutDDL,
		"SlowBroker":            testSlowBroker,
		"PauseAndClose":         testPauseAndClose,
		"DatabaseOutage":        testDatabaseOutage,
		"BlobsOutliveRetention": testBlobsOutliveRetention,
		"OpenTransactionHolds":  testOpenTransactionHolds,
		"OwnMark":               testOwnMark,
		"CopiedDatabase":        testCopiedDatabase,
		"DamagedMarks":          testDamagedMarks,
	})
}

// fixture is an outbox on a broker that can refuse.
type fixture struct {
	*outbox.Outbox
	t      *testing.T
	db     st.Database
	broker *st.Broker
	bus    *bus.Bus
}

func newFixture(t *testing.T, db st.Database, config bus.Config, settings outbox.Config) *fixture {
	t.Helper()
	f := &fixture{t: t, db: db, broker: st.NewBroker()}
	if config.TransportURL == "" {
		config.Transport = f.broker
	}
	f.bus = st.Open(t, config)
	settings.Poll = 20 * time.Millisecond
	var err error
	f.Outbox, err = outbox.New(t.Context(), f.bus, db.DB, db.Kind, settings)
	st.Must(t, err)
	return f
}

func plainFixture(t *testing.T, db st.Database) *fixture {
	t.Helper()
	return newFixture(t, db, bus.Config{}, outbox.Config{})
}

// commit sends n small orders, whose IDs are a prefix and a number.
func (f *fixture) commit(queue, prefix string, n int) {
	f.t.Helper()
	tx := f.db.Open(f.t)
	for i := range n {
		st.Must(f.t, st.Sent(f.Send(f.t.Context(), tx, queue, st.Order{N: i}, bus.WithID(fmt.Sprint(prefix, i)))))
	}
	st.Must(f.t, tx.Commit())
}

func (f *fixture) awaitWaiting(want int) {
	f.t.Helper()
	st.Eventually(f.t, fmt.Sprint(want, " rows are left"), func() bool {
		backlogs, err := f.Backlogs(f.t.Context())
		st.Must(f.t, err)
		n := 0
		for _, b := range backlogs {
			n += b.Messages
		}
		return n == want
	})
}

func testCommitAndRollback(t *testing.T, open func() st.Database) {
	f, ctx := plainFixture(t, open()), t.Context()
	got := st.Receive(t, f.bus, "orders", "placed")
	st.Background(t, f.Relay)

	large := st.Large(1)
	sendAll := func(tx *sql.Tx, id string) {
		st.Must(t, errors.Join(
			st.Sent(f.Send(ctx, tx, "orders", large, bus.WithID(id+"-command"))),
			st.Sent(f.Publish(ctx, tx, "placed", large, bus.WithID(id+"-event"))),
			st.Sent(f.SendBatch(ctx, tx, "orders", []any{st.Order{}, large}, bus.WithID(id+"-batch"))),
			st.Sent(f.bus.SendAsync(f.Within(ctx, tx), "orders", large, bus.WithID(id+"-async")).Wait(ctx)),
		))
	}
	tx := f.db.Open(t)
	sendAll(tx, "undone")
	st.Must(t, tx.Rollback())
	tx = f.db.Open(t)
	sendAll(tx, "done")
	if ids, _ := got.Count(); ids != 0 {
		t.Errorf("%d messages arrived before the commit", ids)
	}
	st.Must(t, tx.Commit())

	for _, id := range []string{"done-command", "done-event", "done-batch/2", "done-async"} {
		if m := got.Get(t, id); !bytes.Equal(m.Body.Scan, large.Scan) {
			t.Errorf("%s changed", id)
		}
	}
	f.awaitWaiting(0)
	if _, n := got.Count(); n != 5 {
		t.Errorf("%d messages arrived, want 5", n)
	}
}

func testOptions(t *testing.T, open func() st.Database) {
	f, ctx := plainFixture(t, open()), t.Context()
	forwarded := make(chan transport.Outgoing, 1)
	f.broker.Refuse(func(_ transport.Address, m *transport.Outgoing) error {
		select {
		case forwarded <- transport.Outgoing{Envelope: transport.Envelope{Headers: maps.Clone(m.Headers)}, Delay: m.Delay}:
		default:
		}
		return nil
	})
	tx := f.db.Open(t)
	st.Must(t, st.Sent(f.Send(ctx, tx, strings.Repeat("Q ", 127), st.Order{},
		bus.WithDelay(48*time.Hour), bus.WithTTL(time.Hour), bus.WithCorrelationID("c"), bus.WithHeader("tenant", "Åre\x00"))))
	st.Must(t, tx.Commit())
	st.Background(t, f.Relay)
	f.awaitWaiting(0) // the broker delays it, not the table

	m := <-forwarded
	h := m.Headers
	if m.Delay < 47*time.Hour || h["tenant"] != "Åre\x00" || h[transport.CorrelationHeader] != "c" || h["claimbus-expires"] == "" || h["claimbus-to"] != "" {
		t.Errorf("forwarded with the delay %v and the headers %q", m.Delay, h)
	}
}

func testOneConnection(t *testing.T, open func() st.Database) {
	db := open()
	db.SetMaxOpenConns(1)
	var config bus.Config
	if db.Kind == outbox.SQLite {
		config.TransportURL = "sqlite://" + db.Location
	}
	f := newFixture(t, db, config, outbox.Config{})
	got := st.Receive(t, f.bus, "orders")
	st.Background(t, f.Relay)
	for n := range 5 {
		tx := db.Open(t)
		st.Must(t, st.Sent(f.Send(t.Context(), tx, "orders", st.Large(n))))
		st.Must(t, tx.Commit())
	}
	got.Await(t, 5)
}

func testWrongTransaction(t *testing.T, open func() st.Database) {
	f := plainFixture(t, open())
	ended := f.db.Open(t)
	st.Must(t, ended.Commit())
	for name, c := range map[string]struct {
		tx   *sql.Tx
		want string
	}{
		"nil":            {nil, "the transaction is nil"},
		"ended":          {ended, sql.ErrTxDone.Error()},
		"no outbox":      {open().Open(t), "not on the outbox's database"},
		"another outbox": {plainFixture(t, open()).db.Open(t), "not on the outbox's database"},
	} {
		if _, err := f.Send(t.Context(), c.tx, "orders", st.Order{}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}

	// The transaction in a context is for one bus only, and Via can leave it.
	within := f.Within(t.Context(), ended)
	st.Must(t, st.Sent(st.Open(t, bus.Config{}).Send(within, "orders", st.Order{})))
	st.Must(t, st.Sent(f.bus.Send(f.bus.Via(within, nil), "orders", st.Order{})))
}

func testSchema(t *testing.T, open func() st.Database) {
	db, settings := open(), outbox.Config{TablePrefix: "shop_"}
	script, err := outbox.Schema(db.Kind, settings)
	st.Must(t, err)
	db.Do(t, script)
	f := newFixture(t, db, bus.Config{}, settings)
	got := st.Receive(t, f.bus, "orders")
	f.commit("orders", "", 1)
	if n := db.Number(t, "SELECT count(*) FROM shop_outbox_messages, shop_outbox_identity"); n != 1 {
		t.Errorf("%d rows", n)
	}
	st.Background(t, f.Relay)
	got.Await(t, 1)
}

func testVersion1(t *testing.T, open func() st.Database) {
	db := open()
	db.Load(t, "v1")
	f := plainFixture(t, db)
	got := st.Receive(t, f.bus, "Orders", "placed")
	st.Background(t, f.Relay)
	if m := got.Get(t, "command"); m.Body.N != 1 || m.Headers["tenant"] != "Åre" {
		t.Errorf("got %+v", m)
	}
	if m := got.Get(t, "event"); m.Body.N != 2 {
		t.Errorf("got %+v", m)
	}
}

func testNewerVersion(t *testing.T, open func() st.Database) {
	for _, component := range []string{"claimbus_outbox_queue", "claimbus_outbox_relay"} {
		f := plainFixture(t, open())
		f.commit("orders", "", 1)
		f.db.Do(t, "UPDATE claimbus_schema SET version = 99 WHERE component = '"+component+"'")
		if _, err := outbox.New(t.Context(), f.bus, f.db.DB, f.db.Kind, outbox.Config{}); !errors.Is(err, transport.ErrNewerFormat) {
			t.Errorf("%s: New: %v", component, err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		if err := f.Relay(ctx); !errors.Is(err, transport.ErrNewerFormat) {
			t.Errorf("%s: Relay: %v", component, err)
		}
		cancel()
		if n := f.db.Number(t, "SELECT count(*) FROM claimbus_outbox_messages WHERE deliveries = 0"); n != 1 {
			t.Errorf("%s: the row was touched", component)
		}
	}
}

// testLeastPermissions grants what the manual lists.
func testLeastPermissions(t *testing.T, open func() st.Database) {
	owner := open()
	if owner.Kind == outbox.SQLite {
		t.Skip("a file has no roles")
	}
	plainFixture(t, owner)
	as := func(grants string) *fixture {
		role := "claimbus_test_" + strings.ToLower(rand.Text())
		owner.Do(t, strings.ReplaceAll("CREATE ROLE @; GRANT SELECT ON claimbus_schema, claimbus_outbox_identity, claimbus_outbox_queues TO @;"+grants, "@", role))
		t.Cleanup(func() { owner.Do(t, "DROP OWNED BY "+role+"; DROP ROLE "+role) })
		return plainFixture(t, st.Postgres(t, testsvc.WithParams(owner.Location, "role="+role)))
	}
	sender := as("GRANT SELECT, INSERT ON claimbus_outbox_messages TO @")
	sender.publish("placed")
	relay := as("GRANT INSERT ON claimbus_outbox_queues TO @; GRANT SELECT, UPDATE, DELETE ON claimbus_outbox_messages TO @")
	st.Background(t, relay.Relay)
	relay.awaitWaiting(0)
	if _, err := relay.Send(t.Context(), relay.db.Open(t), "orders", st.Order{}); !errors.Is(err, bus.ErrDenied) {
		t.Errorf("a send without INSERT: %v", err)
	}
}

func TestBadSettings(t *testing.T) {
	path := filepath.Join(t.TempDir(), "app.db")
	db, b := st.SQLite(t, path).DB, st.Open(t, bus.Config{})
	for want, c := range map[string]struct {
		bus    *bus.Bus
		db     *sql.DB
		kind   outbox.Dialect
		config outbox.Config
	}{
		"bus is nil":        {nil, db, outbox.SQLite, outbox.Config{}},
		"database is nil":   {b, nil, outbox.SQLite, outbox.Config{}},
		"unknown dialect":   {b, db, "mysql", outbox.Config{}},
		"table prefix":      {b, db, outbox.SQLite, outbox.Config{TablePrefix: "a; DROP TABLE b"}},
		"lease":             {b, db, outbox.SQLite, outbox.Config{Lease: time.Millisecond}},
		"Poll":              {b, db, outbox.SQLite, outbox.Config{Poll: -1}},
		"also a blob store": {st.Open(t, bus.Config{StoreURL: "sqlite://" + path}), db, outbox.SQLite, outbox.Config{}},
	} {
		if _, err := outbox.New(t.Context(), c.bus, c.db, c.kind, c.config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
