package rabbitmq

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/urls"
)

func TestURL(t *testing.T) {
	for raw, want := range map[string]Config{
		"amqp://":                               {Hosts: []string{"localhost:5672"}, Username: "guest", Password: "guest", VirtualHost: "/"},
		"amqp://u:p%2Fw@a/%2F":                  {Hosts: []string{"a:5672"}, Username: "u", Password: "p/w", VirtualHost: "/"},
		"amqps://u:p@a:1/v?host=b&host=[::1]:2": {Hosts: []string{"a:1", "b:5671", "[::1]:2"}, Username: "u", Password: "p", VirtualHost: "v"},
	} {
		u, err := urls.Parse(raw)
		if err != nil {
			t.Fatal(err)
		}
		got, err := configFromURL(u)
		if err == nil {
			got, err = got.withDefaults()
		}
		if err != nil || !slices.Equal(got.Hosts, want.Hosts) || got.Username != want.Username || got.Password != want.Password ||
			got.VirtualHost != want.VirtualHost || (got.TLS != nil) != (u.Scheme == "amqps") {
			t.Errorf("%s: got %+v, %v", raw, got, err)
		}
	}
}

func TestBadURL(t *testing.T) {
	for rest, want := range map[string]string{
		"a?hearbeat=5":                  "unknown parameter",
		"a?heartbeat=0":                 "cannot be turned off",
		"a,b":                           "?host=",
		"a:99999":                       "host 1",
		"a?host=amqp://u:hunter2@b":     "host 2",
		"a?cacertfile=ca.pem":           "amqps://",
		"a?auth_mechanism=external":     "needs TLS",
		"a?auth_mechanism=kerberos":     "plain or external",
		"a/" + strings.Repeat("v", 256): "virtual host",
	} {
		_, err := transport.Open(t.Context(), "amqp://u:hunter2@"+rest)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", rest, err, want)
		}
	}
}

func TestDelaysRoundDown(t *testing.T) {
	for delay, want := range map[time.Duration]time.Duration{
		time.Millisecond:     time.Second,
		30*time.Second - 1:   15 * time.Second,
		30 * time.Second:     30 * time.Second,
		365 * 24 * time.Hour: 24 * time.Hour,
	} {
		if got := delayStep(delay); got != want {
			t.Errorf("%v waits for %v, want %v", delay, got, want)
		}
	}
}

func TestTheFirstHostIsTheServer(t *testing.T) {
	tr, err := New(Config{Hosts: []string{"a", "b:1"}})
	if err != nil {
		t.Fatal(err)
	}
	defer tr.Close()
	if got := tr.Server(transport.Address{Name: "scans"}); got != "a:5672" {
		t.Errorf("got %q", got)
	}
}
