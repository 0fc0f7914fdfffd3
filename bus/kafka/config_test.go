package kafka

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

func configOf(t *testing.T, url string) Config {
	t.Helper()
	tr, err := transport.Open(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	defer tr.Close()
	return tr.(*Transport).config
}

func TestURL(t *testing.T) {
	c := configOf(t, "kafka://a,b:1?host=[::1]&partitions=12&replicas=5&keep=1h&registry=team.registry&session_timeout=7s&handover=5m")
	if !slices.Equal(c.Hosts, []string{"a:9092", "b:1", "[::1]:9092"}) || c.Partitions != 12 || c.Replicas != 5 || c.Keep != time.Hour ||
		c.Registry != "team.registry" || c.SessionTimeout != 7*time.Second || c.Handover != 5*time.Minute || c.TLS != nil || c.SASL != nil {
		t.Errorf("got %+v", c)
	}
	if c := configOf(t, "kafka://a,b/"); !slices.Equal(c.Hosts, []string{"a:9092", "b:9092"}) {
		t.Errorf("got hosts %q", c.Hosts)
	}
	if c := configOf(t, "kafka://me:word@a?sasl=SCRAM-SHA-512"); c.TLS == nil || c.SASL.Name() != "SCRAM-SHA-512" {
		t.Errorf("a login has TLS %v and the mechanism %v", c.TLS, c.SASL)
	}
	if c := configOf(t, "kafka://me:word@a?sasl=plain&tls=false"); c.TLS != nil || c.SASL.Name() != "PLAIN" {
		t.Errorf("with tls=false, a login has TLS %v and the mechanism %v", c.TLS, c.SASL)
	}
}

func TestBadURL(t *testing.T) {
	for url, want := range map[string]string{
		"kafka://me:hunter2@a":                         `needs the parameter "sasl"`,
		"kafka://me:hunter2@a?sasl=gssapi":             "must be plain, scram-sha-256 or scram-sha-512",
		"kafka://hunter2@a?sasl=plain":                 "both a user name and a password",
		"kafka://a?sasl=plain":                         "both a user name and a password",
		"kafka://me:hunter2@a?sasl=plain&acks=1":       `unknown parameter "acks"`,
		"kafka://me:hunter2@a/orders?sasl=plain":       "takes no path",
		"kafka://me:hunter2@a,,b?sasl=plain":           "host 2",
		"kafka://a:99999":                              "host 1",
		"kafka://a?partitions=many":                    "whole number",
		"kafka://a?replicas=1000":                      "replicas must be",
		"kafka://a?session_timeout=1ms":                "session timeout",
		"kafka://a?registry=a/b":                       "registry",
		"kafka://a?cacertfile=/no/such/file":           "cacertfile",
		"kafka://a?cacertfile=/no/such/file&tls=false": "tls=false",
	} {
		_, err := transport.Open(t.Context(), url)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", url, err, want)
		}
	}
}

func TestNames(t *testing.T) {
	tr, err := New(Config{Hosts: []string{"127.0.0.1:1"}})
	if err != nil {
		t.Fatal(err)
	}
	defer tr.Close()
	for _, name := range []string{"", ".", "..", "a b", "a/b", "é", "a\n", strings.Repeat("n", 250), "__consumer_offsets", "claimbus-registry", delayTopic("a")} {
		if _, err := tr.Route(transport.Address{Name: name}); err == nil || errors.Is(err, transport.ErrUnavailable) {
			t.Errorf("the name %q gave %v", name, err)
		}
	}
	if _, err := tr.Topology("orders", []string{"orders"}); err == nil {
		t.Error("a queue may subscribe to itself")
	}
	long := strings.Repeat("n", 248)
	if a, b := delayTopic(long+"a"), delayTopic(long+"b"); a == b || checkName(a) != nil {
		t.Errorf("two long queues have the delay topics %q and %q", a, b)
	}
}

func TestDelaysRoundDown(t *testing.T) {
	for delay, want := range map[time.Duration]time.Duration{
		time.Millisecond: time.Second, 29 * time.Second: 10 * time.Second, 30 * time.Second: 30 * time.Second, 100 * time.Hour: 24 * time.Hour,
	} {
		if got := delayOf(logID{topic: delayTopic("q"), partition: delayPartition(delay)}); got != want {
			t.Errorf("%v waits %v, want %v", delay, got, want)
		}
	}
}
