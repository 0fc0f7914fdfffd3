package sqldb_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/internal/fault"
	"github.com/claimbus/claimbus/internal/sqldb"
	"github.com/claimbus/claimbus/internal/sqldb/postgresdb"
	"github.com/claimbus/claimbus/internal/sqldb/sqlitedb"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
	"github.com/claimbus/claimbus/internal/urls"
)

// TestMain makes the test binary a process that migrates, when given a URL.
func TestMain(m *testing.M) {
	rawURL := os.Getenv("CLAIMBUS_TEST_MIGRATE")
	if rawURL == "" {
		os.Exit(m.Run())
	}
	db, dialect, err := tryOpen(rawURL)
	if err == nil {
		err = schema(dialect, 2).Migrate(context.Background(), db)
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tryOpen(rawURL string) (*sql.DB, sqldb.Dialect, error) {
	u, err := urls.Parse(rawURL)
	if err != nil {
		return nil, "", err
	}
	if u.Scheme == "sqlite" {
		db, err := sqlitedb.Open(u, urls.ParamsOf(u))
		return db, sqldb.SQLite, err
	}
	db, err := postgresdb.Open(u, urls.ParamsOf(u))
	return db, sqldb.Postgres, err
}

func open(t *testing.T, rawURL string) (*sql.DB, sqldb.Dialect) {
	t.Helper()
	db, dialect, err := tryOpen(rawURL)
	must(t, err)
	t.Cleanup(func() { db.Close() })
	return db, dialect
}

func schema(dialect sqldb.Dialect, version int) sqldb.Schema {
	steps := []string{"CREATE TABLE things (n INTEGER); INSERT INTO things VALUES (1)", "INSERT INTO things VALUES (10)", "INSERT INTO things VALUES (100); nonsense"}
	return sqldb.Schema{Dialect: dialect, Component: "it's", Steps: steps[:version]}
}

func expect(t *testing.T, db *sql.DB, query, want string) {
	t.Helper()
	var got string
	if err := db.QueryRow(query).Scan(&got); err != nil || got != want {
		t.Errorf("%s = %q, %v; want %q", query, got, err, want)
	}
}

func testSchemas(t *testing.T, fresh func(testing.TB) string) {
	const sum = "SELECT sum(n) FROM things"
	t.Run("Versions", func(t *testing.T) {
		db, d := open(t, fresh(t))
		if err := schema(d, 1).Check(t.Context(), db); !errors.Is(err, sqldb.ErrNoSchema) {
			t.Errorf("an empty database gave %v", err)
		}
		if _, err := db.Exec(sum); !sqldb.Undefined(err) || !sqldb.Refused(err) {
			t.Errorf("a missing table gave %v", err)
		}
		_, err := db.Exec(schema(d, 1).Script())
		must(t, err)
		if err := schema(d, 2).Check(t.Context(), db); err == nil || errors.Is(err, sqldb.ErrNoSchema) {
			t.Errorf("an older version gave %v", err)
		}
		must(t, schema(d, 2).Migrate(t.Context(), db))
		if schema(d, 3).Migrate(t.Context(), db) == nil {
			t.Error("a broken step passed")
		}
		if err := schema(d, 1).Migrate(t.Context(), db); !errors.Is(err, fault.ErrNewerFormat) {
			t.Errorf("a newer version gave %v", err)
		}
		must(t, schema(d, 2).Check(t.Context(), db))
		expect(t, db, sum, "11")
	})
	t.Run("ProcessesMigrateAtOnce", func(t *testing.T) {
		for range 3 {
			rawURL := fresh(t)
			var group errgroup.Group
			for range 6 {
				group.Go(func() error {
					cmd := exec.Command(os.Args[0])
					cmd.Env = append(os.Environ(), "CLAIMBUS_TEST_MIGRATE="+rawURL, "GORACE=atexit_sleep_ms=0")
					if out, err := cmd.CombinedOutput(); err != nil {
						return fmt.Errorf("%w: %s", err, out)
					}
					return nil
				})
			}
			must(t, group.Wait())
			db, _ := open(t, rawURL)
			expect(t, db, sum, "11")
		}
	})
}

func TestSQLite(t *testing.T) {
	fresh := func(t testing.TB) string { return "sqlite://" + filepath.Join(t.TempDir(), "new", "a b#%41&é.db") }
	testSchemas(t, fresh)
	t.Run("DurableAndPrivate", func(t *testing.T) {
		rawURL := fresh(t)
		db, d := open(t, rawURL)
		must(t, schema(d, 1).Migrate(t.Context(), db))
		expect(t, db, "PRAGMA journal_mode", "wal")
		expect(t, db, "PRAGMA synchronous", "2")
		for _, suffix := range []string{"", "-wal", "-shm", "/.."} {
			info, err := os.Stat(filepath.Clean(strings.TrimPrefix(rawURL, "sqlite://") + suffix))
			if must(t, err); runtime.GOOS != "windows" && info.Mode().Perm()&0o077 != 0 {
				t.Errorf("%s has mode %v", info.Name(), info.Mode())
			}
		}
	})
	t.Run("WaitingForAWriterObeysTheContext", func(t *testing.T) {
		db, d := open(t, fresh(t))
		writer, err := db.Begin()
		must(t, err)
		defer func() { must(t, writer.Rollback()) }()
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		start := time.Now()
		if err := schema(d, 1).Migrate(ctx, db); !errors.Is(err, context.DeadlineExceeded) || time.Since(start) > 25*time.Second {
			t.Errorf("got %v after %v", err, time.Since(start))
		}
	})
	t.Run("Full", func(t *testing.T) {
		db, _ := open(t, fresh(t))
		_, err := db.Exec("PRAGMA max_page_count = 4; CREATE TABLE big AS SELECT zeroblob(100000)")
		if !errors.Is(sqldb.Classify(t.Context(), err), fault.ErrUnavailable) {
			t.Errorf("got %v", err)
		}
	})
}

func TestPostgres(t *testing.T) {
	server := testsvc.Postgres(t)
	testSchemas(t, server.URL)
	t.Run("WrongPassword", func(t *testing.T) {
		u, err := url.Parse(server.URL(t))
		must(t, err)
		u.User = url.UserPassword("stranger", "s3cret")
		db, _ := open(t, u.String())
		if err := sqldb.Classify(t.Context(), db.Ping()); !errors.Is(err, fault.ErrDenied) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v", err)
		}
	})
	t.Run("Down", func(t *testing.T) {
		db, _ := open(t, server.URL(t))
		must(t, db.Ping())
		server.Crash(t)
		for range 2 { // on the broken connection, then on a new one
			if _, err := db.Exec("SELECT 1"); !errors.Is(sqldb.Classify(t.Context(), err), fault.ErrUnavailable) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestBadURLs(t *testing.T) {
	const pg = "postgres://u:s3cret@127.0.0.1/db?sslpassword=s3cret&"
	for rawURL, want := range map[string]string{
		"postgres://u:s3cret@127.0.0.1/db?sslmod=require": `"sslmod"`,
		pg + "s3cret=tail":        `after "sslpassword"`,
		pg + "sslmode=sometimes":  "sslmode",
		pg + "connect_timeout=x":  "connect_timeout",
		pg + "max_connections=0":  "max_connections",
		"sqlite://:memory:":       "mem://",
		"sqlite://" + t.TempDir(): "folder",
		"sqlite://a.db?mode=ro":   `"mode"`,
	} {
		if _, _, err := tryOpen(rawURL); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v, want %s named", rawURL, err, want)
		}
	}
}
