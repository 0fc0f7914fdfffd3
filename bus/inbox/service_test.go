package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/inbox"
	st "github.com/claimbus/claimbus/bus/internal/staging/stagingtest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// testCommitFails tells a commit that the handler spoilt from one that the database failed.
func testCommitFails(t *testing.T, open func() st.Database) {
	f := newFixture(t, open(), nil, inbox.Config{})
	f.db.Do(t, "CREATE TABLE parents (n INTEGER PRIMARY KEY); CREATE TABLE children (n INTEGER REFERENCES parents DEFERRABLE INITIALLY DEFERRED)")
	isOutage := map[string]bool{"INSERT INTO children VALUES (1)": false}
	if f.db.Kind == inbox.Postgres {
		f.db.Do(t, `CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'out of order' USING ERRCODE = 'XX001'; END $$;
			CREATE CONSTRAINT TRIGGER a AFTER INSERT ON parents DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail()`)
		isOutage["INSERT INTO parents VALUES (1)"] = true
		isOutage["an error that the handler ignores"] = false
	}
	for statement, want := range isOutage {
		err := f.deliver("billing", "a", func(ctx context.Context) error {
			_, _ = inbox.Tx(ctx).Exec(statement)
			return nil
		})
		if err == nil || errors.Is(err, bus.ErrUnavailable) != want {
			t.Errorf("%s: got %v", statement, err)
		}
	}
	st.Must(t, f.deliver("billing", "a", effect))
	f.want("effects", 1)
}

// testLeastPermissions grants what the manual lists.
func testLeastPermissions(t *testing.T, open func() st.Database) {
	owner := open()
	if owner.Kind == inbox.SQLite {
		t.Skip("a file has no roles")
	}
	f := newFixture(t, owner, nil, inbox.Config{})
	db := st.Postgres(t, testsvc.PostgresRole(t, owner.Location,
		"GRANT SELECT ON claimbus_schema TO @; GRANT SELECT, INSERT, UPDATE, DELETE ON claimbus_inbox TO @; GRANT INSERT ON effects TO @"))
	var err error
	f.Inbox, err = inbox.New(t.Context(), f.bus, db.DB, db.Kind, inbox.Config{})
	st.Must(t, err)
	if !f.handled("Placed", "") || !f.handled("Shipped", "") || f.handled("Placed", "") {
		t.Error("wrong repeats")
	}
	_, err = f.Clean(t.Context())
	st.Must(t, err)
}

func TestBehindPgBouncer(t *testing.T) {
	t.Parallel()
	pooler := testsvc.Postgres(t).PgBouncer(t)
	for name, test := range map[string]func(*testing.T, func() st.Database){
		"ConcurrentTypes": testConcurrentTypes,
		"BatchAndOutbox":  testBatchAndOutbox,
		"Window":          testWindow,
	} {
		t.Run(name, func(t *testing.T) {
			test(t, func() st.Database {
				return st.Postgres(t, testsvc.WithParams(pooler.URL(t), "default_query_exec_mode=cache_describe"))
			})
		})
	}
	t.Run("NamedStatements", func(t *testing.T) {
		location, b := pooler.URL(t), st.Open(t, bus.Config{})
		var err error
		for range 20 { // until two clients have had one server connection
			if _, err = inbox.New(t.Context(), b, st.Postgres(t, location).DB, inbox.Postgres, inbox.Config{}); err != nil {
				break
			}
		}
		if err == nil || strings.Count(err.Error(), "default_query_exec_mode=cache_describe") != 1 {
			t.Errorf("got %v, want the setting named", err)
		}
	})
}

func TestCommitIsSyncedOnAnyHandle(t *testing.T) {
	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "app.db")+"?_pragma=journal_mode(WAL)&_pragma=synchronous(NORMAL)")
	st.Must(t, err)
	defer db.Close()
	db.SetMaxOpenConns(1)
	f := newFixture(t, st.Database{DB: db, Kind: inbox.SQLite}, nil, inbox.Config{})
	var during int
	st.Must(t, f.deliver("billing", "a", func(ctx context.Context) error { return inbox.Tx(ctx).QueryRow("PRAGMA synchronous").Scan(&during) }))
	if after := f.db.Number(t, "PRAGMA synchronous"); during != 2 || after != 1 {
		t.Errorf("synchronous is %d in the handler and %d after it, want 2 and 1", during, after)
	}
}
