package natsconf_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/claimbus/claimbus/internal/fault"
	"github.com/claimbus/claimbus/internal/natsconf"
	"github.com/claimbus/claimbus/internal/testrig/faultproxy"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
	"github.com/claimbus/claimbus/internal/urls"
)

func parse(raw string) (natsconf.Config, string, error) {
	u, err := urls.Parse(raw)
	if err != nil {
		return natsconf.Config{}, "", err
	}
	p := urls.ParamsOf(u)
	config, path, err := natsconf.FromURL(u, p)
	if err != nil {
		return config, "", err
	}
	return config, path, p.Err()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, raw string) *natsconf.Client {
	t.Helper()
	config, _, err := parse(raw)
	must(t, err)
	client, err := natsconf.New(config, "test")
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

func connect(t *testing.T, raw string) *natsconf.Conn {
	t.Helper()
	conn, err := open(t, raw).Conn(t.Context())
	must(t, err)
	return conn
}

func wantError(t *testing.T, err, kind error, says string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "s3cret") {
		t.Errorf("got %v, want %v that says %q and no secret", err, kind, says)
	}
}

func TestEveryWayToListHosts(t *testing.T) {
	for _, raw := range []string{
		"nats://a:1,b:2/path", "nats://u:p@a:1,b:2/path/", "nats://a:1,nats://b:2/path", "nats://a:1/path?host=b:2",
	} {
		config, path, err := parse(raw)
		if err != nil || path != "path" || !slices.Equal(config.Hosts, []string{"a:1", "b:2"}) {
			t.Errorf("%s: hosts %q, path %q, %v", raw, config.Hosts, path, err)
		}
	}
}

func TestBadSettingsAreRefusedWithoutTheirSecrets(t *testing.T) {
	for raw, says := range map[string]string{
		"nats://":                    "host",
		"nats://a?host=u:s3cret@b":   "host",
		"nats://a?replicas=9":        "replicas",
		"nats://a?creds=s3cret":      "creds",
		"nats://a?nkey=SUAs3cret":    "nkey",
		"nats://a?certfile=x":        "keyfile",
		"nats://a?cacertfile=/none":  "/none",
		"nats://a?domain=a.b":        "domain",
		"nats://a?monitor=a:8222":    "monitor",
		"nats://a?token=a&s3cret=on": "percent-encode",
	} {
		config, _, err := parse(raw)
		if err == nil {
			_, err = natsconf.New(config, "test")
		}
		if err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v, want an error that says %q and no secret", raw, err, says)
		}
	}
}

func TestLogins(t *testing.T) {
	key, err := nkeys.CreateUser()
	must(t, err)
	public, _ := key.PublicKey()
	seed, _ := key.Seed()
	seedFile := filepath.Join(t.TempDir(), "seed")
	must(t, os.WriteFile(seedFile, append(seed, "\r\n"...), 0o600))
	byKey := testsvc.StartNATS(t, testsvc.NATSOptions{Auth: "authorization {users: [{nkey: " + public + "}]}"})
	connect(t, "nats://"+byKey.Address+"?nkey="+seedFile)

	byToken := testsvc.StartNATS(t, testsvc.NATSOptions{Auth: "authorization {token: right}"})
	connect(t, "nats://right@"+byToken.Address)
	connect(t, "nats://"+byToken.Address+"?token=right")
	_, err = open(t, "nats://s3cret@"+byToken.Address).Conn(t.Context())
	wantError(t, err, fault.ErrDenied, "Authorization Violation")
	_, err = open(t, "nats://right@"+byToken.Address+"?tls=true").Conn(t.Context())
	wantError(t, err, fault.ErrDenied, "secure connection not available")

	files := testsvc.NewNATSTLS(t)
	secure := testsvc.StartNATS(t, testsvc.NATSOptions{TLS: files})
	connect(t, secure.URL+"?cacertfile="+files.CAFile+"&certfile="+files.CertFile+"&keyfile="+files.KeyFile)
	_, err = open(t, secure.URL).Conn(t.Context())
	wantError(t, err, fault.ErrDenied, "certificate")
}

func TestEachFailureHasItsOwnError(t *testing.T) {
	ctx := t.Context()
	server := testsvc.StartNATS(t, testsvc.NATSOptions{
		MaxFileStore: 1 << 20,
		Users:        []testsvc.NATSUser{{Name: "mute"}, {Name: "deaf", Subscribe: []string{"mine.>"}}},
	})
	_, err := open(t, "nats://test:s3cret@"+server.Address).Conn(ctx)
	wantError(t, err, fault.ErrDenied, "Authorization Violation")
	_, err = open(t, "nats://"+testsvc.Address(testsvc.Port(t))).Conn(ctx)
	wantError(t, err, fault.ErrUnavailable, "refused")
	_, err = open(t, server.URLAs("deaf")).Conn(ctx)
	wantError(t, err, fault.ErrDenied, "inbox_prefix")
	connect(t, server.URLAs("deaf")+"?inbox_prefix=mine")
	_, err = connect(t, server.URLAs("mute")).StreamInfo(ctx, "S")
	wantError(t, err, fault.ErrDenied, "$JS.API.STREAM.INFO.S")
	_, err = connect(t, testsvc.StartNATS(t, testsvc.NATSOptions{NoJetStream: true}).URL).StreamInfo(ctx, "S")
	wantError(t, err, natsconf.ErrNoJetStream, "not enabled")

	conn := connect(t, server.URL)
	_, err = conn.StreamInfo(ctx, "S")
	wantError(t, err, jetstream.ErrStreamNotFound, "not found")
	_, err = conn.EnsureStream(ctx, jetstream.StreamConfig{Name: "S"})
	must(t, err)
	for i := 0; i < 10 && err == nil; i++ {
		var answer *nats.Msg
		answer, err = conn.Request(ctx, &nats.Msg{Subject: "S", Data: make([]byte, 300<<10)})
		must(t, err)
		err = natsconf.Decode(answer, nil)
	}
	wantError(t, err, natsconf.ErrFull, "full")
}

func TestAStalledServerBlocksNoCall(t *testing.T) {
	proxy := faultproxy.Start(t, testsvc.StartNATS(t, testsvc.NATSOptions{}).Address)
	client := open(t, "nats://test:test@"+proxy.Address()+"?heartbeat=1h&timeout=1h")
	conn, err := client.Conn(t.Context())
	must(t, err)
	proxy.Stall(true)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	var msgs []*nats.Msg
	for body := make([]byte, 1<<20); len(msgs) < 100; {
		msgs = append(msgs, &nats.Msg{Subject: "S", Data: body})
	}
	for _, answer := range conn.RequestAll(ctx, msgs) {
		wantError(t, answer.Err, context.DeadlineExceeded, "deadline")
	}
	client.Close()
}

func TestAClusterGetsThreeReplicas(t *testing.T) {
	client := open(t, testsvc.NATSClusterURL(testsvc.StartNATSCluster(t, 3, testsvc.NATSOptions{})))
	conn, err := client.Conn(t.Context())
	must(t, err)
	info, err := conn.EnsureStream(t.Context(), jetstream.StreamConfig{Name: "S"})
	for tries := 0; errors.Is(err, fault.ErrUnavailable) && tries < 100; tries++ {
		time.Sleep(100 * time.Millisecond)
		info, err = conn.EnsureStream(t.Context(), jetstream.StreamConfig{Name: "S"})
	}
	must(t, err)
	if findings := client.Inspect(t.Context(), info.Config); info.Config.Replicas != 3 || len(findings) > 0 {
		t.Errorf("%d replicas, and findings %v", info.Config.Replicas, findings)
	}
}

func TestInspectFindsAServerThatConfirmsBeforeItSyncs(t *testing.T) {
	lazy, strict := testsvc.StartNATS(t, testsvc.NATSOptions{}), testsvc.StartNATS(t, testsvc.NATSOptions{SyncInterval: "always"})
	stream := jetstream.StreamConfig{Name: "S", Replicas: 1}
	if got := open(t, lazy.URL+"?monitor="+lazy.Monitor).Inspect(t.Context(), stream); len(got) != 1 || !got[0].DropsData {
		t.Errorf("with the default sync_interval: %v", got)
	}
	if got := open(t, strict.URL+"?monitor="+strict.Monitor).Inspect(t.Context(), stream); len(got) != 0 {
		t.Errorf("with sync_interval always: %v", got)
	}
	if got := open(t, strict.URL).Inspect(t.Context(), stream); len(got) != 1 || got[0].DropsData {
		t.Errorf("with no monitor: %v", got)
	}
}
