package testsvc

import (
	"bytes"
	"context"
	"crypto/rand"
	"net/url"
	"strings"
	"testing"
)

// PostgresRole creates a role in the database at a superuser's URL, and returns
// the URL with which it logs in. grants is SQL in which "@" stands for the role.
func PostgresRole(t testing.TB, adminURL, grants string) string {
	t.Helper()
	role, password := "claimbus_test_"+strings.ToLower(rand.Text()), rand.Text()
	script := "CREATE ROLE @ LOGIN PASSWORD '" + password + "';" + grants
	must(t, execAt(t.Context(), adminURL, strings.ReplaceAll(script, "@", role)))
	t.Cleanup(func() {
		must(t, execAt(context.Background(), adminURL, "DROP OWNED BY "+role+" CASCADE; DROP ROLE "+role))
	})
	u, err := url.Parse(adminURL)
	must(t, err)
	u.User = url.UserPassword(role, password)
	return u.String()
}

// StrictURL is [PostgresServer.URL] for a database whose transactions are
// serializable unless they ask for less.
func (s *PostgresServer) StrictURL(t testing.TB) string {
	t.Helper()
	location := s.URL(t)
	u, err := url.Parse(location)
	must(t, err)
	must(t, s.exec(t.Context(), "ALTER DATABASE "+u.Path[1:]+" SET default_transaction_isolation = serializable"))
	return location
}

// RestoreDump fills one database from pg_dump's dump of another.
func RestoreDump(t testing.TB, fromURL, toURL string) {
	t.Helper()
	tools := PostgresServer{bin: postgresPrograms(t), dir: "/"}
	dump, err := tools.command("pg_dump", "--no-password", "--format=custom", "--dbname", fromURL).Output()
	must(t, err)
	restore := tools.command("pg_restore", "--no-password", "--dbname", toURL)
	restore.Stdin = bytes.NewReader(dump)
	if out, err := restore.CombinedOutput(); err != nil {
		t.Fatalf("pg_restore: %v\n%s", err, out)
	}
}
