package sqldb_test

import (
	"database/sql"
	"path/filepath"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/internal/sqldb"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func TestWritesAreSyncedOnAnyHandle(t *testing.T) {
	pool, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "app.db")+"?_pragma=journal_mode(WAL)&_pragma=synchronous(NORMAL)")
	must(t, err)
	defer pool.Close()
	pool.SetMaxOpenConns(1)
	db := sqldb.SQLite.Use(pool)
	defer db.Close()
	var level int
	must(t, db.Write(t.Context(), sqldb.Adds, func(q sqldb.Querier) error {
		return q.QueryRowContext(t.Context(), "PRAGMA synchronous").Scan(&level)
	}))
	if level != 2 {
		t.Errorf("the write ran with synchronous = %d", level)
	}
	expect(t, pool, "PRAGMA synchronous", "1")
}

func TestFlaws(t *testing.T) {
	for version, want := range map[string]bool{
		"3.42.0": true, "3.44.5": true, "3.44.6": false, "3.45.9": true, "3.50.6": true, "3.50.7": false, "3.51.2": true, "3.51.3": false, "3.53.0": false,
	} {
		if sqldb.HasLogResetBug(version) != want {
			t.Errorf("%s: want %v", version, want)
		}
	}
	flawOf := func(location string) *sqldb.Flaw {
		pool, dialect := open(t, location)
		flaw, err := dialect.Use(pool).Flaw(t.Context())
		must(t, err)
		return flaw
	}
	if flaw := flawOf("sqlite://" + filepath.Join(t.TempDir(), "app.db")); flaw != nil {
		t.Errorf("our own SQLite has the flaw %v", flaw)
	}
	location := testsvc.Postgres(t).URL(t)
	if flaw := flawOf(location); flaw != nil {
		t.Errorf("PostgreSQL's defaults have the flaw %v", flaw)
	}
	if flaw := flawOf(testsvc.WithParams(location, "options=-csynchronous_commit%3Doff")); flaw == nil || !strings.Contains(flaw.Problem, "synchronous_commit off") {
		t.Errorf("got %v", flaw)
	}
}
