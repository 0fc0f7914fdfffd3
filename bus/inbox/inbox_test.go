package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/claimbus/claimbus/blobstore/sqlstore/sqlite"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/inbox"
	st "github.com/claimbus/claimbus/bus/internal/staging/stagingtest"
	"github.com/claimbus/claimbus/bus/outbox"
	_ "github.com/claimbus/claimbus/bus/sqlqueue/sqlite"
	"github.com/claimbus/claimbus/bus/transport"
)

func TestInbox(t *testing.T) {
	st.OnEach(t, map[string]func(*testing.T, func() st.Database){
		"Repeats":              testRepeats,
		"ConcurrentDuplicates": testConcurrentDuplicates,
		"FailureRollsBack":     testFailureRollsBack,
		"BatchAndOutbox":       testBatchAndOutbox,
		"ReplyFollowsCommit":   testReplyFollowsCommit,
		"Window":               testWindow,
		"Outage":               testOutage,
		"TypesAndTopics":       testTypesAndTopics,
		"BatchesOfOtherTypes":  testBatchesOfOtherTypes,
		"ConcurrentTypes":      testConcurrentTypes,
		"RowsWithoutAType":     testRowsWithoutAType,
		"NoID":                 testNoID,
		"CommitFails":          testCommitFails,
		"LeastPermissions":     testLeastPermissions,
		"Versions":             testVersions,
	})
}

type fixture struct {
	*inbox.Inbox
	t   *testing.T
	db  st.Database
	bus *bus.Bus
}

func newFixture(t *testing.T, db st.Database, b *bus.Bus, config inbox.Config) *fixture {
	t.Helper()
	if b == nil {
		b = st.Open(t, bus.Config{})
	}
	db.Do(t, "CREATE TABLE IF NOT EXISTS effects (n INTEGER)")
	in, err := inbox.New(t.Context(), b, db.DB, db.Kind, config)
	st.Must(t, err)
	return &fixture{in, t, db, b}
}

func effect(ctx context.Context) error {
	_, err := inbox.Tx(ctx).ExecContext(ctx, "INSERT INTO effects VALUES (1)")
	return err
}

// deliver passes one message through the middleware.
func (f *fixture) deliver(queue, id string, handler func(context.Context) error) error {
	handle := f.Middleware(func(ctx context.Context, _ *bus.Incoming) error { return handler(ctx) })
	return handle(f.t.Context(), &bus.Incoming{Queue: queue, ID: id})
}

func (f *fixture) want(table string, want int) {
	f.t.Helper()
	if n := f.db.Number(f.t, "SELECT count(*) FROM "+table); n != want {
		f.t.Errorf("%s has %d rows, want %d", table, n, want)
	}
}

func testRepeats(t *testing.T, open func() st.Database) {
	db := open()
	db.SetMaxOpenConns(1)
	f := newFixture(t, db, nil, inbox.Config{})
	ids := []string{"a", "A", "a\x00", "a\x00b", "\xff", "\xfe", "'); DROP TABLE effects; --", strings.Repeat("x", 255)}
	for _, queue := range []string{"billing", "shipping", "billing"} {
		for _, id := range ids {
			st.Must(t, f.deliver(queue, id, effect))
		}
	}
	f.want("effects", 2*len(ids))
	if f.Dropped() != int64(len(ids)) || inbox.Tx(t.Context()) != nil {
		t.Errorf("dropped %d", f.Dropped())
	}
}

func testConcurrentDuplicates(t *testing.T, open func() st.Database) {
	db := open()
	processes := []*fixture{newFixture(t, db, nil, inbox.Config{}), newFixture(t, db, nil, inbox.Config{})}
	var runs atomic.Int64
	var duplicates sync.WaitGroup
	failure := errors.New("the first fails")
	for i := range 8 {
		duplicates.Go(func() {
			err := processes[i%2].deliver("billing", "a", func(ctx context.Context) error {
				time.Sleep(100 * time.Millisecond)
				if err := effect(ctx); err != nil || runs.Add(1) > 1 {
					return err
				}
				return failure
			})
			if err != nil && !errors.Is(err, failure) {
				t.Error(err)
			}
		})
	}
	duplicates.Wait()
	if processes[0].want("effects", 1); runs.Load() != 2 {
		t.Errorf("the handler ran %d times, want 2", runs.Load())
	}
}

func testFailureRollsBack(t *testing.T, open func() st.Database) {
	f := newFixture(t, open(), nil, inbox.Config{})
	for name, fail := range map[string]func(context.Context) error{
		"another service's error": func(context.Context) error { return io.ErrUnexpectedEOF },
		"bad SQL": func(ctx context.Context) error {
			_, err := inbox.Tx(ctx).Exec("SELECT * FROM nowhere")
			return err
		},
		"own rollback": func(ctx context.Context) error { return inbox.Tx(ctx).Rollback() },
	} {
		err := f.deliver("billing", "a", func(ctx context.Context) error { return errors.Join(effect(ctx), fail(ctx)) })
		if err == nil || errors.Is(err, bus.ErrUnavailable) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	func() {
		defer func() { _ = recover() }()
		_ = f.deliver("billing", "a", func(ctx context.Context) error { panic(effect(ctx)) })
	}()
	f.want("effects", 0)
	st.Must(t, f.deliver("billing", "a", effect))
	f.want("effects", 1)
}

func testBatchAndOutbox(t *testing.T, open func() st.Database) {
	db, b, ctx := open(), st.Open(t, bus.Config{}), t.Context()
	box, err := outbox.New(ctx, b, db.DB, db.Kind, outbox.Config{})
	st.Must(t, err)
	f := newFixture(t, db, b, inbox.Config{Outbox: box})
	ep := b.Endpoint("billing", bus.EndpointConfig{Middleware: []bus.HandleMiddleware{f.Middleware}, Backoff: []time.Duration{time.Millisecond}})
	bus.Handle(ep, func(ctx context.Context, m *bus.Message[st.Order]) error {
		if m.Body.N == 3 && m.Attempt == 1 {
			return errors.New("the last item fails once")
		}
		// The content differs on each attempt, so nothing downstream could drop a repeat.
		return errors.Join(effect(ctx), st.Sent(b.Send(ctx, "shipping", st.Large(m.Attempt))))
	})
	st.Background(t, ep.Run)
	send := func() {
		st.Must(t, st.Sent(b.SendBatch(ctx, "billing", []any{st.Order{N: 1}, st.Order{N: 2}, st.Order{N: 3}}, bus.WithID("batch"))))
	}
	send()
	st.Eventually(t, "the batch is handled", func() bool { return ep.Stats().Handled == 1 })
	send()
	st.Eventually(t, "its repeat is dropped", func() bool { return f.Dropped() == 1 })
	f.want("effects", 3)
	f.want("claimbus_outbox_messages", 3)

	shipped := st.Receive(t, b, "shipping")
	st.Background(t, box.Relay)
	shipped.Await(t, 3)
	if _, n := shipped.Count(); n != 3 {
		t.Errorf("%d messages were sent, want 3", n)
	}
}

func testWindow(t *testing.T, open func() st.Database) {
	db := open()
	long, short := newFixture(t, db, nil, inbox.Config{}), newFixture(t, db, nil, inbox.Config{Window: time.Millisecond})
	expire := func(n int) {
		db.Do(t, fmt.Sprintf(`WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < %d)
			INSERT INTO claimbus_inbox SELECT 'old' || n, id, expires_at FROM up, claimbus_inbox WHERE endpoint = 'short'`, n))
		time.Sleep(10 * time.Millisecond)
	}
	st.Must(t, short.deliver("short", "warm-up", func(context.Context) error { return nil }))
	db.Do(t, "DELETE FROM claimbus_inbox")
	st.Must(t, long.deliver("long", "a", effect))

	st.Must(t, short.deliver("short", "a", effect))
	expire(2500)
	if n, err := long.Clean(t.Context()); n != 2502 || err != nil {
		t.Errorf("Clean = %d, %v", n, err)
	}
	st.Must(t, long.deliver("long", "a", effect))
	st.Must(t, short.deliver("short", "a", effect))
	long.want("effects", 3)

	// Handling messages is enough to clean.
	expire(2500)
	fresh := newFixture(t, db, nil, inbox.Config{})
	for range 3 {
		st.Must(t, fresh.deliver("long", "a", effect))
	}
	long.want("claimbus_inbox", 2)
}

func testOutage(t *testing.T, open func() st.Database) {
	direct := open()
	if direct.Kind == inbox.SQLite {
		t.Skip("a file has no connection to cut")
	}
	proxy, db := direct.Proxied(t)
	f := newFixture(t, db, nil, inbox.Config{})
	for when, handler := range map[string]func(context.Context) error{
		"in the handler": func(ctx context.Context) error {
			proxy.Cut()
			return effect(ctx)
		},
		"at the commit": func(ctx context.Context) error {
			defer proxy.Cut()
			return effect(ctx)
		},
		"at a shutdown": func(ctx context.Context) error {
			_, err := inbox.Tx(ctx).Exec("SELECT pg_terminate_backend(pg_backend_pid())")
			return err
		},
		"in a conflict": func(ctx context.Context) error {
			_, err := inbox.Tx(ctx).Exec("DO $$ BEGIN RAISE serialization_failure; END $$")
			return err
		},
	} {
		ran := false
		err := f.deliver("billing", "a", func(ctx context.Context) error {
			ran = true
			return handler(ctx)
		})
		if !ran || !errors.Is(err, bus.ErrUnavailable) {
			t.Errorf("%s: ran %v, and got %v", when, ran, err)
		}
	}
	proxy.Refuse(true)
	proxy.Cut()
	if err := f.deliver("billing", "a", effect); !errors.Is(err, bus.ErrUnavailable) {
		t.Errorf("while it is down: got %v", err)
	}
	proxy.Refuse(false)
	st.Must(t, f.deliver("billing", "a", effect))
	f.want("effects", 1)
}

func testVersions(t *testing.T, open func() st.Database) {
	db := open()
	db.Load(t, "v1")
	f := newFixture(t, db, nil, inbox.Config{})
	st.Must(t, f.deliver("billing", "order-7", effect))
	f.want("effects", 0)

	config := inbox.Config{TablePrefix: "shop_"}
	script, err := inbox.Schema(db.Kind, config)
	st.Must(t, err)
	db.Do(t, script)
	st.Must(t, newFixture(t, db, nil, config).deliver("billing", "order-7", effect))
	f.want("shop_inbox", 2)

	db.Do(t, "UPDATE claimbus_schema SET version = 99")
	if _, err := inbox.New(t.Context(), f.bus, db.DB, db.Kind, inbox.Config{}); !errors.Is(err, transport.ErrNewerFormat) {
		t.Errorf("got %v", err)
	}
}

func TestSendThatWouldWaitForItsOwnTransaction(t *testing.T) {
	for want, config := range map[string]func(own, other string) bus.Config{
		"holds the queues": func(own, other string) bus.Config { return bus.Config{TransportURL: own, StoreURL: other} },
		"holds the blobs":  func(own, other string) bus.Config { return bus.Config{TransportURL: other, StoreURL: own} },
		"<nil>":            func(_, other string) bus.Config { return bus.Config{TransportURL: other, StoreURL: other} },
	} {
		path := filepath.Join(t.TempDir(), "app.db")
		b := st.Open(t, config("sqlite://"+path, "sqlite://"+path+"2"))
		f := newFixture(t, st.SQLite(t, path), b, inbox.Config{})
		st.Must(t, b.Endpoint("billing", bus.EndpointConfig{}).Declare(t.Context()))
		st.Must(t, f.deliver("billing", "no send", effect))
		err := f.deliver("billing", "a", func(ctx context.Context) error { return st.Sent(b.Send(ctx, "shipping", st.Large(1))) })
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestBadSettings(t *testing.T) {
	db, b := st.SQLite(t, filepath.Join(t.TempDir(), "app.db")).DB, st.Open(t, bus.Config{})
	foreign, err := outbox.New(t.Context(), st.Open(t, bus.Config{}), db, outbox.SQLite, outbox.Config{})
	st.Must(t, err)
	for want, c := range map[string]struct {
		db     *sql.DB
		kind   inbox.Dialect
		config inbox.Config
	}{
		"is nil":          {nil, inbox.SQLite, inbox.Config{}},
		"unknown dialect": {db, "mysql", inbox.Config{}},
		"table prefix":    {db, inbox.SQLite, inbox.Config{TablePrefix: "a; DROP TABLE b"}},
		"Window":          {db, inbox.SQLite, inbox.Config{Window: -1}},
		"another bus":     {db, inbox.SQLite, inbox.Config{Outbox: foreign}},
	} {
		if _, err := inbox.New(t.Context(), b, c.db, c.kind, c.config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
