package stagingtest

import (
	"database/sql"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // the "pgx" driver

	"github.com/claimbus/claimbus/bus/outbox"
	"github.com/claimbus/claimbus/internal/sqldb/sqlitedb"
	"github.com/claimbus/claimbus/internal/testrig/faultproxy"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// Database is an empty database.
type Database struct {
	*sql.DB
	Kind outbox.Dialect
	// Location is the URL of a PostgreSQL database, or the path of a SQLite file.
	Location string
}

// SQLite opens a file.
func SQLite(t testing.TB, path string) Database {
	db, err := sqlitedb.OpenFile(path)
	Must(t, err)
	t.Cleanup(func() { Must(t, db.Close()) })
	return Database{db, outbox.SQLite, path}
}

// Postgres opens a URL.
func Postgres(t testing.TB, location string) Database {
	db, err := sql.Open("pgx", location)
	Must(t, err)
	db.SetMaxIdleConns(16)
	t.Cleanup(func() { _ = db.Close() })
	return Database{db, outbox.Postgres, location}
}

// OnEach runs every test, in parallel, with each kind of database.
func OnEach(t *testing.T, tests map[string]func(t *testing.T, open func() Database)) {
	run := func(t *testing.T, open func(*testing.T) Database) {
		for name, test := range tests {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				test(t, func() Database { return open(t) })
			})
		}
	}
	t.Run("SQLite", func(t *testing.T) {
		t.Parallel()
		run(t, func(t *testing.T) Database { return SQLite(t, filepath.Join(t.TempDir(), "app.db")) })
	})
	t.Run("Postgres", func(t *testing.T) {
		t.Parallel()
		server := testsvc.Postgres(t)
		run(t, func(t *testing.T) Database { return Postgres(t, server.URL(t)) })
	})
}

// Do runs a script.
func (d Database) Do(t testing.TB, script string) {
	t.Helper()
	_, err := d.Exec(script)
	Must(t, err)
}

// Load runs the fixture of a schema version.
func (d Database) Load(t testing.TB, version string) {
	t.Helper()
	script, err := os.ReadFile(filepath.Join("testdata", string(d.Kind)+"-"+version+".sql"))
	Must(t, err)
	d.Do(t, string(script))
}

// Number runs a query that gives one.
func (d Database) Number(t testing.TB, query string) (n int) {
	t.Helper()
	Must(t, d.QueryRow(query).Scan(&n))
	return n
}

// Open begins a transaction, which is rolled back at the end of the test.
func (d Database) Open(t testing.TB) *sql.Tx {
	t.Helper()
	tx, err := d.Begin()
	Must(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

// CopyTo fills an empty database from a dump of this one.
func (d Database) CopyTo(t testing.TB, empty Database) {
	t.Helper()
	if d.Kind == outbox.Postgres {
		testsvc.RestoreDump(t, d.Location, empty.Location)
		return
	}
	_, err := d.Exec("VACUUM INTO $1", empty.Location)
	Must(t, err)
}

// Proxied opens a PostgreSQL database again, behind a proxy.
func (d Database) Proxied(t testing.TB) (*faultproxy.Proxy, Database) {
	u, err := url.Parse(d.Location)
	Must(t, err)
	proxy := faultproxy.Start(t, u.Host)
	u.Host = proxy.Address()
	return proxy, Postgres(t, u.String())
}
