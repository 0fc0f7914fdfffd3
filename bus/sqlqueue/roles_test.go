package sqlqueue_test

import (
	"errors"
	"strings"

	"github.com/claimbus/claimbus/bus/sqlqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// as opens the transport for a new role with the grants that every role needs, and more.
func (d *database) as(grants string) *sqlqueue.Transport {
	const everyone = "GRANT USAGE ON SCHEMA public TO @; GRANT SELECT ON claimbus_schema, claimbus_queues, claimbus_subscriptions TO @;"
	return newDatabase(d.T, testsvc.PostgresRole(d.T, d.url, everyone+grants)).transport(sqlqueue.Config{})
}

// testRoles gives each role what the manual lists, and no more.
func testRoles(d *database) {
	d.declared(sqlqueue.Config{})
	d.exec("REVOKE ALL ON SCHEMA public FROM PUBLIC")

	d.must(d.as("GRANT INSERT ON claimbus_queues, claimbus_subscriptions TO @").Declare(d.ctx, jobs.Name, []string{news.Name}))

	sender := d.as("GRANT INSERT ON claimbus_messages TO @")
	d.must(sender.Ping(d.ctx), d.send(sender, jobs, "command"), d.send(sender, news, "event"))
	d.expectSubscribers(sender, jobs.Name)
	if got, want := d.identify(sender), d.identity(); got != want {
		d.Errorf("the sender sees %v, and the owner %v", got, want)
	}
	d.expectError(sender.Unsubscribe(d.ctx, jobs.Name, news.Name), transport.ErrDenied)

	consumer := d.as("GRANT SELECT, INSERT, UPDATE, DELETE ON claimbus_messages TO @")
	r := d.receiver(consumer)
	for _, op := range []transport.Op{transport.Release, transport.Ack} {
		ds := d.expect(r, "command", "event")
		_, readyErr := consumer.Ready(d.ctx, jobs.Name)
		_, oldestErr := consumer.Oldest(d.ctx, jobs.Name)
		d.must(readyErr, oldestErr)
		d.must(d.settle(r, transport.Extend, ds...)...)
		d.must(d.settle(r, op, ds...)...)
	}

	d.must(d.as("GRANT DELETE ON claimbus_subscriptions TO @").Unsubscribe(d.ctx, jobs.Name, news.Name))
	d.must(d.as("GRANT DELETE ON claimbus_queues, claimbus_subscriptions TO @; GRANT SELECT, DELETE ON claimbus_messages TO @").Remove(d.ctx, jobs.Name))

	// Another role has made claimbus_schema by now.
	creator := testsvc.PostgresRole(d.T, d.url, "GRANT USAGE, CREATE ON SCHEMA public TO @; GRANT SELECT, INSERT, UPDATE ON claimbus_schema TO @")
	newDatabase(d.T, creator).declared(sqlqueue.Config{TablePrefix: "second_"})
}

// testWithheldClusterID runs on a server that keeps pg_control_system to itself.
func testWithheldClusterID(d *database) {
	d.declared(sqlqueue.Config{})
	d.exec("REVOKE EXECUTE ON FUNCTION pg_control_system() FROM PUBLIC")
	if short, whole := d.identify(d.as("")), d.identity(); !strings.HasPrefix(whole.ID, short.ID+"/") {
		d.Errorf("%v is not the start of %v", short, whole)
	}
}

// testForbiddenSchema checks that tables which a role cannot see are not taken
// for missing ones, which would drop its events.
func testForbiddenSchema(d *database) {
	d.must(d.transport(sqlqueue.Config{}).Declare(d.ctx, jobs.Name, []string{news.Name}))
	d.exec("REVOKE ALL ON SCHEMA public FROM PUBLIC")
	tr := newDatabase(d.T, testsvc.PostgresRole(d.T, d.url, "GRANT ALL ON ALL TABLES IN SCHEMA public TO @")).transport(sqlqueue.Config{})
	if err := d.send(tr, news, "event"); !errors.Is(err, transport.ErrDenied) || !strings.Contains(err.Error(), "USAGE") {
		d.Errorf("got %v", err)
	}
}
