package sqlqueue_test

import (
	"crypto/rand"
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/bus/sqlqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/sqldb/postgresdb"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

const (
	sessions  = " FROM pg_stat_activity WHERE datname = current_database() AND "
	listeners = sessions + "state = 'idle' AND query LIKE 'LISTEN%'"
)

func testNotify(d *database) {
	sender, listener := d.declared(sqlqueue.Config{Lease: time.Hour}), d.transport(sqlqueue.Config{Lease: time.Hour})
	listener.PollRarely()
	r := d.receiver(listener)
	// after runs a step once the receiver has had time to fall asleep.
	after := func(step func() error, id string) {
		done := make(chan error, 1)
		time.AfterFunc(100*time.Millisecond, func() { done <- step() })
		d.expect(r, id)
		d.must(<-done)
	}
	d.await("SELECT count(*)" + listeners)
	after(func() error { return d.send(sender, jobs, "sent") }, "sent")

	other := d.receiver(sender)
	d.must(d.send(sender, jobs, "released"))
	d.expect(other, "released")
	after(other.Close, "released")

	d.exec("SELECT pg_terminate_backend(pid)" + listeners)
	after(func() error { return d.send(sender, jobs, "while away") }, "while away")
	d.must(listener.Close(), sender.Close())
	d.await("SELECT (count(*) = 0)::int" + listeners)
}

// testLateCommit commits a message that is older than those already received,
// once into an idle queue and once into a queue that is never empty.
func testLateCommit(d *database) {
	tr := d.declared(sqlqueue.Config{Lease: time.Hour})
	r := d.receiver(tr)
	for _, busy := range []bool{false, true} {
		tx, err := d.db.BeginTx(d.ctx, nil)
		d.must(err, tr.Enqueue(d.ctx, tx, jobs, outgoing("late")...))
		time.Sleep(200 * time.Millisecond)
		d.must(d.send(tr, jobs, "early"))
		d.expect(r, "early")
		d.must(tx.Commit())
		for found := false; !found; {
			if busy {
				d.must(d.send(tr, jobs, "filler"))
			}
			ds, err := r.Receive(d.ctx, 1)
			d.must(err)
			found = ds[0].ID == "late"
		}
	}
}

// testContention makes receivers race for the same rows, none of which may fail.
func testContention(d *database) {
	const messages, receivers = 400, 8
	tr := d.declared(sqlqueue.Config{Lease: time.Hour})
	for ids := range slices.Chunk(numbers(messages), 100) {
		d.must(d.send(tr, jobs, ids...))
	}
	var racing errgroup.Group
	for range receivers {
		r := d.receiver(tr)
		racing.Go(func() error {
			for range messages / receivers {
				ds, err := r.Receive(d.ctx, 1)
				if err != nil {
					return err
				}
				if err := errors.Join(d.settle(r, transport.Ack, ds...)...); err != nil {
					return err
				}
			}
			return nil
		})
	}
	d.must(racing.Wait())
	if left := d.count("SELECT count(*) FROM claimbus_messages"); left != 0 {
		d.Errorf("%d messages are left", left)
	}
}

func testNoListen(d *database) {
	d.expectError(postgresdb.Listen(d.ctx, d.db, "channel", func(string) {}), errors.ErrUnsupported)
}

func testLeastPermissions(d *database) {
	d.declared(sqlqueue.Config{})
	role := "claimbus_test_" + strings.ToLower(rand.Text())
	d.exec("CREATE ROLE " + role + " LOGIN PASSWORD 's3cret'")
	defer d.exec("DROP OWNED BY " + role + "; DROP ROLE " + role)
	u, err := url.Parse(d.url)
	d.must(err)
	u.User = url.UserPassword(role, "s3cret")
	tr, err := transport.Open(d.ctx, u.String())
	d.must(err)
	defer tr.Close()

	d.exec("GRANT SELECT ON claimbus_schema, claimbus_queues, claimbus_subscriptions TO " + role)
	if err := d.send(tr, jobs, "a"); !errors.Is(err, transport.ErrDenied) || errors.Is(err, transport.ErrOutcomeUnknown) {
		d.Errorf("got %v, want ErrDenied alone", err)
	}
	d.exec("GRANT INSERT ON claimbus_messages TO " + role)
	d.must(d.send(tr, jobs, "a"))
	d.exec("GRANT SELECT, UPDATE, DELETE ON claimbus_messages TO " + role)
	r := d.receiver(tr)
	d.must(d.settle(r, transport.Ack, d.expect(r, "a")...)...)
	d.exec("GRANT INSERT ON claimbus_queues, claimbus_subscriptions TO " + role)
	d.must(tr.Declare(d.ctx, "more", []string{"news"}))
}

func testRestart(d *database, server *testsvc.PostgresServer) {
	tr := d.declared(sqlqueue.Config{Lease: time.Hour})
	d.must(d.send(tr, jobs, "held", "waiting"))
	r := d.receiver(tr)
	held := d.expect(r, "held")

	// A lock keeps a send in the server until the crash.
	tx, err := d.db.BeginTx(d.ctx, nil)
	d.must(err)
	defer func() { _ = tx.Rollback() }()
	_, err = tx.ExecContext(d.ctx, "LOCK claimbus_messages")
	d.must(err)
	cut := make(chan error, 1)
	go func() { cut <- d.send(tr, jobs, "cut") }()
	d.await("SELECT count(*)" + sessions + "wait_event_type = 'Lock' AND query LIKE 'WITH%'")
	server.Crash(d)
	err = <-cut
	d.expectError(err, transport.ErrOutcomeUnknown)
	d.expectError(err, transport.ErrUnavailable)

	_, err = r.Receive(d.ctx, 1)
	d.expectError(err, transport.ErrUnavailable)
	d.expectError(tr.Ping(d.ctx), transport.ErrUnavailable)
	opened, err := transport.Open(d.ctx, d.url)
	d.must(err)
	defer opened.Close()
	if err := d.send(opened, jobs, "refused"); !errors.Is(err, transport.ErrUnavailable) || errors.Is(err, transport.ErrOutcomeUnknown) {
		d.Errorf("got %v, want ErrUnavailable alone", err)
	}

	server.Start()
	d.must(d.settle(r, transport.Ack, held...)...)
	d.must(d.send(tr, jobs, "after"))
	d.expect(d.receiver(tr), "waiting", "after")
	d.await("SELECT count(*)" + listeners)
}
