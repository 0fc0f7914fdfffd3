package sqlqueue_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus/sqlqueue"
	"github.com/claimbus/claimbus/bus/transport"
)

func numbers(n int) []string {
	ids := make([]string, n)
	for i := range ids {
		ids[i] = strconv.Itoa(i)
	}
	return ids
}

func testEnqueue(d *database) {
	d.db.SetMaxOpenConns(1) // Enqueue must need nothing but the transaction
	d.declared(sqlqueue.Config{})
	tr := d.transport(sqlqueue.Config{MaxMessageSize: 100})
	for _, commit := range []bool{false, true} {
		tx, err := d.db.BeginTx(d.ctx, nil)
		d.must(err, tr.Enqueue(d.ctx, tx, jobs, outgoing(strconv.FormatBool(commit))...), tr.Enqueue(d.ctx, tx, jobs, outgoing(numbers(600)...)...))
		d.expectError(tr.Enqueue(d.ctx, tx, transport.Address{Name: "missing"}, outgoing("a")...), transport.ErrNoRoute)
		d.expectError(tr.Enqueue(d.ctx, tx, jobs, outgoing(strings.Repeat("a", 100))...), transport.ErrTooLarge)
		if commit {
			d.must(tx.Commit())
		} else {
			d.must(tx.Rollback())
		}
	}
	if n, err := tr.Ready(d.ctx, jobs.Name); n != 601 {
		d.Errorf("Ready = %d, %v; want 601", n, err)
	}
	d.expect(d.receiver(tr), "true", "0", "1")
}

func testFencing(d *database) {
	tr := d.declared(sqlqueue.Config{Lease: time.Hour})
	d.must(d.send(tr, jobs, "a"))
	first, second := d.receiver(tr), d.receiver(tr)
	stale := d.expect(first, "a")[0]
	d.exec("UPDATE claimbus_messages SET visible_at = " + map[sqlqueue.Dialect]string{sqlqueue.SQLite: "0", sqlqueue.Postgres: "'epoch'"}[d.kind])
	fresh := d.expect(second, "a")[0]
	for _, op := range []transport.Op{transport.Extend, transport.Release, transport.Ack} {
		d.expectError(d.settle(first, op, stale)[0], transport.ErrLeaseLost)
	}
	errs := d.settle(second, transport.Ack, stale, fresh)
	d.expectError(errs[0], transport.ErrLeaseLost)
	d.must(errs[1])

	// The table is empty again, and the next message must not take the old ID.
	d.must(d.send(tr, jobs, "b"))
	d.expect(second, "b")
	d.expectError(d.settle(first, transport.Ack, stale)[0], transport.ErrLeaseLost)
}

// testOneLostAmongMany settles a batch in which one lease has passed to another.
func testOneLostAmongMany(d *database) {
	tr := d.declared(sqlqueue.Config{Lease: time.Hour})
	d.must(d.send(tr, jobs, "lost", "kept"))
	first, second := d.receiver(tr), d.receiver(tr)
	ds := d.expect(first, "lost", "kept")
	d.must(d.settle(first, transport.Release, ds[0])...)
	taken := d.expect(second, "lost")

	errs := d.settle(first, transport.Extend, ds...)
	d.expectError(errs[0], transport.ErrLeaseLost)
	d.must(errs[1])
	d.expectError(d.settle(first, transport.Ack, ds...)[0], transport.ErrLeaseLost)
	d.must(d.settle(second, transport.Ack, taken...)...)
	if left := d.count("SELECT count(*) FROM claimbus_messages"); left != 0 {
		d.Errorf("%d messages are left", left)
	}
}

func testOrder(d *database) {
	tr, ids := d.declared(sqlqueue.Config{Lease: time.Hour}), numbers(200)
	d.must(d.send(tr, jobs, ids[:120]...), d.send(tr, jobs, ids[120:]...))
	d.expect(d.receiver(tr), ids[:50]...)
	d.must(tr.Close(), d.db.PingContext(d.ctx))
	if d.send(tr, jobs, "late") == nil {
		d.Error("a closed transport sent a message")
	}
	r := d.receiver(d.transport(sqlqueue.Config{Lease: time.Hour}))
	d.expect(r, ids[:70]...)
	d.expect(r, ids[70:]...)
}

func testDamagedRow(d *database) {
	tr, frame := d.declared(sqlqueue.Config{}), "\x89CLBUS\x09later"
	d.must(d.send(tr, jobs, "a"))
	d.exec("UPDATE claimbus_messages SET frame = $1", []byte(frame))
	d.must(d.send(tr, jobs, "b"))
	got := d.expect(d.receiver(tr), "", "b")[0]
	if d.expectError(got.Malformed, transport.ErrNewerFormat); string(got.Body) != frame {
		d.Errorf("the body is %q", got.Body)
	}
}

func testNewerSchema(d *database) {
	d.must(d.send(d.declared(sqlqueue.Config{}), jobs, "a"))
	d.exec("UPDATE claimbus_schema SET version = 99")
	tr := d.transport(sqlqueue.Config{})
	_, openErr := tr.OpenReceiver(d.ctx, jobs.Name, 0)
	for _, err := range []error{
		openErr, tr.Declare(d.ctx, "other", nil), tr.Remove(d.ctx, jobs.Name), tr.Ping(d.ctx),
		d.send(tr, jobs, "b"), d.send(tr, transport.Address{Name: "news", Topic: true}, "b"),
	} {
		d.expectError(err, transport.ErrNewerFormat)
	}
	if d.count("SELECT count(*) FROM claimbus_messages, claimbus_queues, claimbus_schema WHERE version = 99 AND deliveries = 0") != 1 {
		d.Error("the tables were changed")
	}
}

// testUnknownError makes the database fail in a way that nothing foresees.
func testUnknownError(d *database) {
	tr := d.declared(sqlqueue.Config{})
	d.must(tr.Declare(d.ctx, jobs.Name, []string{news.Name}), d.send(tr, jobs, "a"))
	r := d.receiver(tr)
	if d.kind == sqlqueue.SQLite {
		d.exec(`CREATE TRIGGER a BEFORE INSERT ON claimbus_messages BEGIN SELECT raise(ABORT, 'out of order'); END;
			CREATE TRIGGER b BEFORE UPDATE ON claimbus_messages BEGIN SELECT raise(ABORT, 'out of order'); END`)
	} else {
		d.exec(`CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'out of order' USING ERRCODE = 'ZZ123'; END $$;
			CREATE TRIGGER a BEFORE INSERT OR UPDATE ON claimbus_messages EXECUTE FUNCTION fail()`)
	}
	_, receiveErr := r.Receive(d.ctx, 1)
	for _, err := range []error{receiveErr, d.send(tr, jobs, "b"), d.send(tr, news, "b")} {
		if !errors.Is(err, transport.ErrUnavailable) || !strings.Contains(err.Error(), "out of order") {
			d.Errorf("got %v", err)
		}
	}
}

func testNoTables(d *database) {
	tr := d.transport(sqlqueue.Config{})
	d.must(tr.Ping(d.ctx), tr.Remove(d.ctx, jobs.Name), tr.Unsubscribe(d.ctx, jobs.Name, news.Name))
	d.expectError(d.send(tr, news, "a"), transport.ErrNoSubscriber)
	d.expectSubscribers(tr)
	d.expectError(d.send(tr, jobs, "a"), transport.ErrNoRoute)
	_, err := tr.Oldest(d.ctx, jobs.Name)
	d.expectError(err, transport.ErrNoRoute)
	if _, err := d.db.ExecContext(d.ctx, "SELECT * FROM claimbus_schema"); err == nil {
		d.Error("tables were created")
	}
}

func testTopology(d *database) {
	const name = `it's a \ "@queue"; $1 --`
	tr := d.transport(sqlqueue.Config{})
	plan, err := tr.Topology(jobs.Name, []string{name})
	d.must(err)
	for _, resource := range plan {
		d.exec(resource.Settings["sql"])
	}
	d.must(d.send(tr, transport.Address{Name: name, Topic: true}, "a"))
	d.expect(d.receiver(tr), "a")
}

func testTablePrefix(d *database) {
	usual, other := d.declared(sqlqueue.Config{}), d.declared(sqlqueue.Config{TablePrefix: strings.Repeat("p", 40)})
	d.must(d.send(usual, jobs, "usual"), d.send(other, jobs, "other"))
	d.expect(d.receiver(other), "other")
	d.expect(d.receiver(usual), "usual")
}

// testFixture reads a dump of a database that schema version 1 wrote.
func testFixture(d *database) {
	dump, err := os.ReadFile(filepath.Join("testdata", string(d.kind)+"-v1.sql"))
	d.must(err)
	d.exec(string(dump))
	tr := d.declared(sqlqueue.Config{Lease: time.Hour})
	d.must(d.send(tr, transport.Address{Name: "news", Topic: true}, "new"))
	r := d.receiver(tr)
	ds := d.expect(r, "leased", "ready", "new")
	want := transport.Envelope{ID: "ready", Type: "Order", ContentType: "application/json", Headers: map[string]string{"tenant": "Åre"}, Body: []byte(`{"n":1}`)}
	if !ds[0].Redelivered || ds[1].Redelivered || !reflect.DeepEqual(ds[1].Envelope, want) {
		d.Errorf("got %+v and %+v", ds[0], ds[1])
	}
	d.must(d.settle(r, transport.Ack, ds...)...)
	if n, err := tr.Ready(d.ctx, jobs.Name); n != 0 || err != nil || d.count("SELECT count(*) FROM claimbus_messages") != 1 {
		d.Errorf("the delayed message is not all that is left: %d ready, %v", n, err)
	}
}

// testBacklog checks that no search reads the whole table, even one that was
// planned while the table was empty.
func testBacklog(d *database) {
	tr := d.declared(sqlqueue.Config{})
	d.db.SetMaxOpenConns(1)
	if d.kind == sqlqueue.Postgres {
		d.exec("ALTER TABLE claimbus_messages SET (autovacuum_enabled = off)")
		d.exec("VACUUM ANALYZE claimbus_messages")
		for query, args := range tr.Searches(jobs.Name) {
			for range 8 {
				d.exec(query, args...)
			}
		}
		d.exec(`INSERT INTO claimbus_messages (queue, visible_at, frame) -- about 2,500 pages
			SELECT CASE n % 3 WHEN 0 THEN 'other' ELSE 'jobs' END, now() + (n % 2 - 0.5) * interval '1 day', repeat('x', 900)::bytea
			FROM generate_series(1, 20000) n`)
	}
	for query, args := range tr.Searches(jobs.Name) {
		if d.kind == sqlqueue.Postgres {
			if pages := d.pagesRead(query, args); pages > 500 {
				d.Errorf("%s read %d pages", query, pages)
			}
		} else if plan := d.queryPlan(query, args); !strings.Contains(plan, "SEARCH claimbus_messages") ||
			strings.Contains(plan, "SCAN claimbus") || strings.Contains(plan, "TEMP B-TREE") {
			d.Errorf("%s has the plan\n%s", query, plan)
		}
	}
}

func (d *database) pagesRead(query string, args []any) int {
	var text []byte
	var plans []struct {
		Plan struct {
			Hit  int `json:"Shared Hit Blocks"`
			Read int `json:"Shared Read Blocks"`
		}
	}
	d.must(d.db.QueryRowContext(d.ctx, "EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) "+query, args...).Scan(&text))
	d.must(json.Unmarshal(text, &plans))
	return plans[0].Plan.Hit + plans[0].Plan.Read
}

func (d *database) queryPlan(query string, args []any) (plan string) {
	rows, err := d.db.QueryContext(d.ctx, "EXPLAIN QUERY PLAN "+query, args...)
	d.must(err)
	defer rows.Close()
	for rows.Next() {
		var ignored, step string
		d.must(rows.Scan(&ignored, &ignored, &ignored, &step))
		plan += step + "\n"
	}
	d.must(rows.Err())
	return plan
}

func TestBadInput(t *testing.T) {
	url := "sqlite://" + filepath.Join(t.TempDir(), "q.db")
	for query, want := range map[string]string{
		"lease=1ms": "lease", "max_message_size=1GiB": "256 MiB", "table_prefix=a%3Bb": "prefix", "leese=1s": `"leese"`,
	} {
		if _, err := transport.Open(t.Context(), url+"?"+query); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s named", query, err, want)
		}
	}
	d := newDatabase(t, url)
	tr := d.transport(sqlqueue.Config{})
	for _, name := range []string{"", "a\x00", "\xff", strings.Repeat("n", 256)} {
		_, routeErr := tr.Route(transport.Address{Name: name})
		for _, err := range []error{routeErr, tr.Declare(d.ctx, "ok", []string{name}), d.send(tr, transport.Address{Name: name}, "a")} {
			if err == nil || errors.Is(err, transport.ErrNoRoute) {
				t.Errorf("name %.10q: got %v", name, err)
			}
		}
	}
}
