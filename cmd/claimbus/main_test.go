package main

import (
	"context"
	"crypto/rand"
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/internal/testrig/clitest"
)

func TestMain(m *testing.M) { clitest.Main(m, main) }

// site is a shell with a SQLite queue and a folder store.
type site struct {
	*clitest.Shell
	transport, store string
}

func newSite(t *testing.T) site {
	t.Parallel()
	s := site{Shell: clitest.NewShell(t)}
	s.transport, s.store = "sqlite://"+s.path("queue.db"), s.path("store")
	s.Env = append(s.Env, "CLAIMBUS_TRANSPORT="+s.transport, "CLAIMBUS_STORE="+s.store)
	return s
}

func (s site) path(name string) string { return filepath.Join(s.Dir, name) }

func (s site) must(err error) {
	s.T.Helper()
	if err != nil {
		s.T.Fatal(err)
	}
}

func (s site) write(name, content string) {
	s.T.Helper()
	s.must(os.MkdirAll(filepath.Dir(s.path(name)), 0o700))
	s.must(os.WriteFile(s.path(name), []byte(content), 0o600))
}

// holds checks that a folder has exactly these files.
func (s site) holds(dir string, want map[string]string) {
	s.T.Helper()
	entries, err := os.ReadDir(s.path(dir))
	if s.must(err); len(entries) != len(want) {
		s.T.Errorf("%s has %v, want %d files", dir, entries, len(want))
	}
	for name, content := range want {
		if got, err := os.ReadFile(s.path(dir + "/" + name)); err != nil || string(got) != content {
			s.T.Errorf("%s/%q has %.40q (%v), want %.40q", dir, name, got, err, content)
		}
	}
}

// bus opens the site as a service would.
func (s site) bus(config bus.Config) *bus.Bus {
	s.T.Helper()
	config.TransportURL, config.StoreURL, config.Logger = s.transport, s.store, slog.New(slog.DiscardHandler)
	b, err := bus.Open(s.T.Context(), config)
	s.must(err)
	s.T.Cleanup(func() { s.must(b.Close()) })
	return b
}

func (s site) send(b *bus.Bus, queue string, body any, options ...bus.SendOption) {
	s.T.Helper()
	_, err := b.Send(s.T.Context(), queue, body, options...)
	s.must(err)
}

func (s site) ready(queue string) int {
	s.T.Helper()
	n, err := s.bus(bus.Config{}).Transport().Ready(s.T.Context(), queue)
	s.must(err)
	return n
}

// nextAttempt handles the queue's next message, and returns its attempt.
func (s site) nextAttempt(queue string) (attempt int) {
	s.T.Helper()
	if s.ready(queue) == 0 {
		s.T.Fatal("no message is ready")
	}
	ctx, stop := context.WithCancel(s.T.Context())
	defer stop()
	endpoint := s.bus(bus.Config{}).Endpoint(queue, bus.EndpointConfig{Concurrency: 1})
	bus.HandleRaw(endpoint, func(_ context.Context, m *bus.Message[[]byte]) error {
		attempt = m.Attempt
		stop()
		return nil
	})
	s.must(endpoint.Run(ctx))
	return attempt
}

func noise(size int) string {
	data := make([]byte, size)
	rand.Read(data)
	return string(data)
}

func TestUsage(t *testing.T) {
	s := newSite(t)
	s.Run(0, "--version").Says("claimbus ")
	for _, args := range [][]string{
		{}, {"nonsense"}, {"send", "q"}, {"send", "q", "-"}, {"send", "q", "a", "b", "--name", "c"},
		{"send", "q", "a", "--max-message-size", "12"}, {"send", "q", "a", "--retention", "soon"},
		{"receive", "q"}, {"receive", "q", "--out", "o", "--count", "0"}, {"dead"}, {"dead", "list", "--state", "gone"},
	} {
		if p := s.Run(2, args...).Says("--help"); p.Out.String() != "" {
			t.Errorf("%q wrote to standard output", args)
		}
	}
	bare := clitest.NewShell(t)
	bare.Run(2, "send", "q", os.DevNull, "--store", "s").Says("no transport")
	bare.Run(2, "status", "--transport", "sqlite://q.db").Says("no store")
}

func TestHelpHasExamplesAndNoSecrets(t *testing.T) {
	t.Parallel()
	sh := clitest.NewShell(t, "CLAIMBUS_TRANSPORT=amqp://user:hunter2@127.0.0.1:1", "CLAIMBUS_KEYSET=hunter2")
	for _, command := range [][]string{
		{}, {"send"}, {"receive"}, {"status"}, {"doctor"}, {"topology"}, {"marks", "list"}, {"marks", "forget"},
		{"dead", "list"}, {"dead", "show"}, {"dead", "analyze"}, {"dead", "replay"}, {"dead", "archive"}, {"dead", "discard"},
	} {
		sh.Run(0, append(command, "--help")...).Says("Examples:", "  claimbus ").Omits("hunter2")
	}
}

func TestErrorsHaveNoSecrets(t *testing.T) {
	s := newSite(t)
	s.write("a", "a")
	const url = "amqp://user:hunter2@127.0.0.1:1"
	s.Run(2, "status", url).Omits("hunter2")
	s.Run(2, "status", "--stor="+url).Omits("hunter2")
	s.Run(1, "send", "q", url).Omits("hunter2")
	s.Run(1, "send", "q", "a", "--transport", url, "--wait", "300ms").Says("gave up after --wait").Omits("hunter2")
	s.Run(1, "send", "q", "a", "--keyset", "hunter2").Says("--keyset").Omits("hunter2")
	s.Run(1, "status", "--store", "AccountName=a;AccountKey=hunter2").Omits("hunter2")
	s.Run(1, "status", "--store", "ftp:/user:hunter2@127.0.0.1:1").Omits("hunter2")
	s.Run(1, "doctor", "--transport", url, "--allow-empty").Says("failed   broker", "Fix:").Omits("hunter2")
}
