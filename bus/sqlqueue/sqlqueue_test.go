package sqlqueue_test

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus/sqlqueue"
	"github.com/claimbus/claimbus/bus/sqlqueue/postgres"
	"github.com/claimbus/claimbus/bus/sqlqueue/sqlite"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/bus/transport/transporttest"
	"github.com/claimbus/claimbus/internal/sqldb/postgresdb"
	"github.com/claimbus/claimbus/internal/sqldb/sqlitedb"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
	"github.com/claimbus/claimbus/internal/urls"
)

func TestSQLite(t *testing.T) {
	t.Parallel()
	runAll(t, func(t testing.TB) string { return "sqlite://" + filepath.Join(t.TempDir(), "a queue.db") })
}

func TestPostgres(t *testing.T) {
	t.Parallel()
	server := testsvc.Postgres(t)
	runAll(t, server.URL)
	t.Run("Notify", func(t *testing.T) { testNotify(newDatabase(t, server.URL(t))) })
	t.Run("LateCommit", func(t *testing.T) { testLateCommit(newDatabase(t, server.URL(t))) })
	t.Run("LeastPermissions", func(t *testing.T) { testLeastPermissions(newDatabase(t, server.URL(t))) })
	t.Run("Roles", func(t *testing.T) { testRoles(newDatabase(t, server.URL(t))) })
	t.Run("OrderWithoutDDL", func(t *testing.T) { testOrderWithoutDDL(newDatabase(t, server.URL(t))) })
	t.Run("SerializableGroups", func(t *testing.T) { testCompetingForGroups(newDatabase(t, server.StrictURL(t))) })
	t.Run("SerializableQuickConsumers", func(t *testing.T) { testQuickConsumers(newDatabase(t, server.StrictURL(t))) })
	t.Run("WithheldClusterID", func(t *testing.T) { testWithheldClusterID(newDatabase(t, server.URL(t))) })
	t.Run("ForbiddenSchema", func(t *testing.T) { testForbiddenSchema(newDatabase(t, server.URL(t))) })
	t.Run("Serializable", func(t *testing.T) { testContention(newDatabase(t, server.StrictURL(t))) })
	t.Run("PgBouncer", func(t *testing.T) {
		pooler := server.PgBouncer(t)
		t.Run("Suite", func(t *testing.T) { testSuite(newDatabase(t, pooler.URL(t))) })
		t.Run("Contention", func(t *testing.T) { testContention(newDatabase(t, pooler.URL(t))) })
		t.Run("Groups", func(t *testing.T) { testCompetingForGroups(newDatabase(t, pooler.URL(t))) })
		t.Run("NoListen", func(t *testing.T) { testNoListen(newDatabase(t, pooler.URL(t))) })
	})
	for _, mode := range []string{"exec", "simple_protocol", "cache_statement"} {
		t.Run(mode, func(t *testing.T) {
			for _, test := range []func(*database){testOrder, testOneLostAmongMany, testGroupLock} {
				test(newDatabase(t, testsvc.WithParams(server.URL(t), "default_query_exec_mode="+mode)))
			}
		})
	}
	t.Run("Restart", func(t *testing.T) { testRestart(newDatabase(t, server.URL(t)), server) })
}

func runAll(t *testing.T, freshURL func(testing.TB) string) {
	var running sync.WaitGroup
	for name, test := range map[string]func(*database){
		"Suite":              testSuite,
		"Enqueue":            testEnqueue,
		"Subscriptions":      testSubscriptions,
		"Oldest":             testOldest,
		"IdleReceivers":      testIdleReceivers,
		"Identity":           func(d *database) { testIdentity(d, freshURL) },
		"UnknownError":       testUnknownError,
		"Fencing":            testFencing,
		"OneLostAmongMany":   testOneLostAmongMany,
		"Order":              testOrder,
		"BlockedGroup":       testBlockedGroup,
		"GroupLock":          testGroupLock,
		"CompetingForGroups": testCompetingForGroups,
		"QuickConsumers":     testQuickConsumers,
		"LongHeaders":        testGroupBehindLongHeaders,
		"OrderedTopology":    testOrderedTopology,
		"OvertakenConsumer":  testOvertakenConsumer,
		"DamagedRow":         testDamagedRow,
		"NewerSchema":        testNewerSchema,
		"NoTables":           testNoTables,
		"Topology":           testTopology,
		"TablePrefix":        testTablePrefix,
		"Fixture":            testFixture,
		"KilledConsumer":     testKilledConsumer,
		"CompetingProcesses": testCompetingProcesses,
		"Backlog":            testBacklog,
	} {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(newDatabase(t, freshURL(t))) }) })
	}
	running.Wait()
}

var jobs = transport.Address{Name: "jobs"}

// database is one test's own. Its helpers end the test on an error.
type database struct {
	*testing.T
	ctx  context.Context
	url  string
	db   *sql.DB
	kind sqlqueue.Dialect
}

func newDatabase(t *testing.T, url string) *database {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	d, open := &database{T: t, ctx: ctx, url: url, kind: sqlqueue.Postgres}, postgresdb.Open
	if strings.HasPrefix(url, "sqlite") {
		d.kind, open = sqlqueue.SQLite, sqlitedb.Open
	}
	u, err := urls.Parse(url)
	d.must(err)
	d.db, err = open(u, urls.ParamsOf(u))
	d.must(err)
	t.Cleanup(func() { d.db.Close() })
	return d
}

func (d *database) must(errs ...error) {
	d.Helper()
	if err := errors.Join(errs...); err != nil {
		d.Fatal(err)
	}
}

func (d *database) expectError(err, want error) {
	d.Helper()
	if !errors.Is(err, want) {
		d.Errorf("got %v, want %v", err, want)
	}
}

func (d *database) exec(query string, args ...any) {
	d.Helper()
	_, err := d.db.ExecContext(d.ctx, query, args...)
	d.must(err)
}

func (d *database) count(query string) (n int) {
	d.Helper()
	d.must(d.db.QueryRowContext(d.ctx, query).Scan(&n))
	return n
}

func (d *database) transport(config sqlqueue.Config) *sqlqueue.Transport {
	d.Helper()
	build := postgres.New
	if d.kind == sqlqueue.SQLite {
		build = sqlite.New
	}
	tr, err := build(d.db, config)
	d.must(err)
	d.Cleanup(func() { tr.Close() })
	return tr
}

// declared returns a transport with the queue jobs.
func (d *database) declared(config sqlqueue.Config) *sqlqueue.Transport {
	d.Helper()
	tr := d.transport(config)
	d.must(tr.Declare(d.ctx, jobs.Name, nil))
	return tr
}

func (d *database) receiver(tr transport.Transport) transport.Receiver {
	d.Helper()
	r, err := tr.OpenReceiver(d.ctx, jobs.Name, 0)
	d.must(err)
	return r
}

func outgoing(ids ...string) []transport.Outgoing {
	msgs := make([]transport.Outgoing, len(ids))
	for i, id := range ids {
		msgs[i].ID = id
	}
	return msgs
}

func (d *database) send(tr transport.Transport, to transport.Address, ids ...string) error {
	errs := make([]error, len(ids))
	tr.Send(d.ctx, to, outgoing(ids...), errs)
	return errors.Join(errs...)
}

// expect receives one batch, which must be these IDs in this order.
func (d *database) expect(r transport.Receiver, ids ...string) []*transport.Delivery {
	d.Helper()
	ds, err := r.Receive(d.ctx, len(ids))
	d.must(err)
	var got []string
	for _, delivery := range ds {
		got = append(got, delivery.ID)
	}
	if strings.Join(got, ",") != strings.Join(ids, ",") {
		d.Fatalf("received %q, want %q", got, ids)
	}
	return ds
}

func (d *database) settle(r transport.Receiver, op transport.Op, ds ...*transport.Delivery) []error {
	errs := make([]error, len(ds))
	r.Settle(d.ctx, op, ds, errs)
	return errs
}

func testSuite(d *database) {
	transporttest.Run(d.T, func(t *testing.T) transport.Transport {
		tr, err := transport.Open(t.Context(), testsvc.WithParams(d.url, "lease=3s"))
		if err != nil {
			t.Fatal(err)
		}
		return tr
	})
}
