package testsvc

import (
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// PgBouncer is a connection pooler in front of a PostgreSQL server.
type PgBouncer struct {
	server  *PostgresServer
	address string
}

// PgBouncer starts Debian's PgBouncer in transaction mode. Each transaction gets
// the server connection that has waited longest, so a client that relies on its
// session fails at once.
func (s *PostgresServer) PgBouncer(t testing.TB) *PgBouncer {
	t.Helper()
	if s.bin == "" {
		t.Skip("PgBouncer runs only in front of the tests' own server")
	}
	dir := unpackDebian(t, "pgbouncer", "pgbouncer", "libc-ares2", "libevent-2.1-7")
	p := &PgBouncer{server: s, address: Address(Port(t))}
	host, port, _ := net.SplitHostPort(p.address)
	password, _ := s.admin.User.Password()
	users, config := filepath.Join(s.dir, "users-"+port), filepath.Join(s.dir, "pgbouncer-"+port+".ini")
	must(t, os.WriteFile(users, fmt.Appendf(nil, "%q %q\n", s.admin.User.Username(), password), 0o600))
	must(t, os.WriteFile(config, fmt.Appendf(nil, `[databases]
* = host=%s port=%s
[pgbouncer]
listen_addr = %s
listen_port = %s
unix_socket_dir =
auth_type = plain
auth_file = %s
pool_mode = transaction
server_round_robin = 1
default_pool_size = 10
max_client_conn = 500
`, s.admin.Hostname(), s.admin.Port(), host, port, users), 0o600))
	must(t, giveToPostgres(users, config))

	args := debianCommand(t, dir, "usr/sbin/pgbouncer", config)
	cmd := exec.Command(args[0], args[1:]...)
	runAsPostgres(cmd)
	Start(t, cmd).Await(Listening(p.address))
	return p
}

// URL creates an empty database, and returns its URL through the pooler.
func (p *PgBouncer) URL(t testing.TB) string {
	t.Helper()
	u, err := url.Parse(p.server.URL(t))
	must(t, err)
	u.Host = p.address
	return u.String()
}
