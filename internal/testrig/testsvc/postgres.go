package testsvc

import (
	"context"
	"crypto/rand"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

// PostgresServer is a running PostgreSQL.
type PostgresServer struct {
	t       testing.TB
	admin   url.URL
	bin     string // empty for a server that the tests did not start
	dir     string
	process *Process
}

// Postgres starts a server that checks passwords, or uses the one whose
// superuser's URL is in CLAIMBUS_TEST_POSTGRES.
func Postgres(t testing.TB) *PostgresServer {
	t.Helper()
	if raw := os.Getenv("CLAIMBUS_TEST_POSTGRES"); raw != "" {
		admin, err := url.Parse(raw)
		if err != nil {
			t.Fatal("CLAIMBUS_TEST_POSTGRES is not a URL")
		}
		return &PostgresServer{t: t, admin: *admin}
	}
	s := &PostgresServer{t: t, bin: postgresPrograms(t)}
	password := rand.Text()
	s.admin = url.URL{Scheme: "postgres", User: url.UserPassword("postgres", password), Host: Address(Port(t)), Path: "/postgres", RawQuery: "sslmode=disable"}

	// Not t.TempDir, whose parent the server's user could not enter.
	var err error
	s.dir, err = os.MkdirTemp("", "claimbus-postgres-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(s.dir) })
	passwordFile := filepath.Join(s.dir, "password")
	must(t, os.WriteFile(passwordFile, []byte(password), 0o600))
	must(t, giveToPostgres(s.dir, passwordFile))
	initdb := s.command("initdb", "-D", "data", "-U", "postgres", "-A", "scram-sha-256", "--pwfile", passwordFile,
		"-c", "scram_iterations=1", "-E", "UTF8", "--no-locale", "--no-sync")
	if out, err := initdb.CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, out)
	}
	s.Start()
	return s
}

func postgresPrograms(t testing.TB) string { return Conda(t, "postgresql-18", "postgresql=18") }

func (s *PostgresServer) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, program), args...)
	cmd.Dir = s.dir
	runAsPostgres(cmd)
	return cmd
}

// Start starts the server again after [PostgresServer.Crash].
func (s *PostgresServer) Start() {
	s.t.Helper()
	s.process = Start(s.t, s.command("postgres", "-D", "data", "-h", "127.0.0.1", "-p", s.admin.Port(), "-k", "", "-N", "300"))
	s.t.Cleanup(s.stop)
	s.process.Await(func(ctx context.Context) error { return s.exec(ctx, "SELECT 1") })
}

// Crash stops the server with no checkpoint, so that it must recover from its
// log. It skips t if the server is not the tests' own.
func (s *PostgresServer) Crash(t testing.TB) {
	if s.bin == "" {
		t.Skip("the server in CLAIMBUS_TEST_POSTGRES cannot be restarted")
	}
	s.stop()
}

// stop lets the server end its backends, which are outside its process group,
// and free its shared memory.
func (s *PostgresServer) stop() {
	select {
	case <-s.process.exited:
	default:
		if s.command("pg_ctl", "stop", "-D", "data", "-m", "immediate", "--no-wait").Run() != nil {
			s.process.Kill()
		}
		<-s.process.exited
	}
}

// URL creates an empty database, and returns its URL. The URL of a server that
// the tests started has a query, so add parameters with [WithParams].
func (s *PostgresServer) URL(t testing.TB) string {
	t.Helper()
	name := "claimbus_test_" + strings.ToLower(rand.Text())
	must(t, s.exec(context.Background(), "CREATE DATABASE "+name))
	if s.bin == "" {
		t.Cleanup(func() { must(t, s.exec(context.Background(), "DROP DATABASE "+name+" WITH (FORCE)")) })
	}
	u := s.admin
	u.Path = "/" + name
	return u.String()
}

// WithParams adds a query such as "a=1&b=2" to a URL that may have one.
func WithParams(rawURL, query string) string {
	if strings.Contains(rawURL, "?") {
		return rawURL + "&" + query
	}
	return rawURL + "?" + query
}

func (s *PostgresServer) exec(ctx context.Context, statement string) error {
	return execAt(ctx, s.admin.String(), statement)
}

func execAt(ctx context.Context, location, statement string) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	conn, err := pgconn.Connect(ctx, location)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return conn.Exec(ctx, statement).Close()
}
