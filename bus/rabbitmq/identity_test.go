package rabbitmq_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func (f *fixture) identify(queue string, declare bool) string {
	f.Helper()
	tr, to := f.open(), transport.Address{Name: queue}
	if declare {
		f.must(tr.DeclareIdentity(f.Context(), to))
	}
	broker, err := tr.IdentifyBroker(f.Context(), to)
	f.must(err)
	return broker.ID
}

func TestBrokersOfOneNameDiffer(t *testing.T) {
	t.Parallel()
	server := testsvc.StartRabbitMQ(t)
	production, staging := newFixture(t, server.URL), newFixture(t, testsvc.RabbitMQURL(t))
	otherAddress, _ := production.proxied()
	for _, queue := range []string{uniqueName(), uniqueName() + strings.Repeat("x", 18), uniqueName() + strings.Repeat("x", 200)} {
		general := production.identify(queue, false)
		exact := production.identify(queue, true)
		if !strings.HasPrefix(exact, general+"/") || exact != otherAddress.identify(queue, false) || exact == staging.identify(queue, true) {
			t.Errorf("%s is on %s, once %s; through a proxy on %s; and in staging on %s",
				queue, exact, general, otherAddress.identify(queue, false), staging.identify(queue, true))
		}
		staging.must(staging.open().Remove(t.Context(), queue))
		if left := staging.identify(queue, false); strings.Count(left, "/") != 1 {
			t.Errorf("a removed queue has the identity %s", left)
		}
	}

	as := func(user, configureAndRead, write string) *fixture {
		server.Ctl(t, "add_user", user, "secret")
		server.Ctl(t, "set_permissions", user, configureAndRead, write, configureAndRead)
		return production.with(func(u *url.URL) { u.User = url.UserPassword(user, "secret") })
	}
	endpoint := as("endpoint", `^(scans(\.claimbus-delay\..*)?|scanned)$`, `^(scans(\.claimbus-delay\..*)?|scanned|amq\.default)$`).identify("scans", true)
	sender := as("sender", `^$`, `^amq\.default$`).identify("scans", true)
	if endpoint != production.identify("scans", false) || !strings.HasPrefix(endpoint, sender) || !strings.HasSuffix(sender, "/") {
		t.Errorf("with the least permissions, an endpoint is on %s and a sender on %s", endpoint, sender)
	}
}
