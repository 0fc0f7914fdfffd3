package sqlstore_test

import (
	"bytes"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
	"github.com/claimbus/claimbus/blobstore/sqlstore"
	_ "github.com/claimbus/claimbus/blobstore/sqlstore/postgres"
	_ "github.com/claimbus/claimbus/blobstore/sqlstore/sqlite"
	"github.com/claimbus/claimbus/blobstore/storetest"
	"github.com/claimbus/claimbus/bus/sqlqueue"
	"github.com/claimbus/claimbus/internal/fault"
	"github.com/claimbus/claimbus/internal/sqldb/postgresdb"
	"github.com/claimbus/claimbus/internal/sqldb/sqlitedb"
	"github.com/claimbus/claimbus/internal/testrig/faultproxy"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
	"github.com/claimbus/claimbus/internal/urls"
)

var must = blobtest.Must

func TestSQLite(t *testing.T) {
	database{
		kind: sqlstore.SQLite, openDB: sqlitedb.Open,
		fresh: func(t testing.TB) string { return "sqlite://" + filepath.Join(t.TempDir(), "store.db") },
	}.test(t)
}

func TestPostgres(t *testing.T) {
	server := testsvc.Postgres(t)
	database{kind: sqlstore.Postgres, openDB: postgresdb.Open, fresh: server.URL}.test(t)

	edited := func(t *testing.T, edit func(*url.URL)) string {
		u, err := url.Parse(server.URL(t))
		must(t, err)
		edit(u)
		return u.String()
	}
	t.Run("PgBouncer", func(t *testing.T) {
		pooler := server.PgBouncer(t)
		testEveryCall(t, blobtest.Open(t, pooler.URL(t)))
		testContention(t, blobtest.Open(t, pooler.URL(t)))
		if os.Getenv("CLAIMBUS_TEST_FULL") == "1" {
			storetest.Run(t, func(t *testing.T) *blobstore.Store { return blobtest.Open(t, pooler.URL(t)) })
		}

		u, err := url.Parse(pooler.URL(t))
		must(t, err)
		u.User = url.UserPassword(u.User.Username(), "hunter2")
		blobtest.WantAllToFail(t, blobtest.Open(t, u.String()), blobstore.ErrDenied, "hunter2")
	})
	t.Run("Serializable", func(t *testing.T) { testContention(t, blobtest.Open(t, server.StrictURL(t))) })
	t.Run("Roles", func(t *testing.T) { testRoles(t, server.URL(t)) })
	t.Run("WrongPassword", func(t *testing.T) {
		store := blobtest.Open(t, edited(t, func(u *url.URL) { u.User = url.UserPassword("stranger", "hunter2") }))
		blobtest.WantAllToFail(t, store, blobstore.ErrDenied, "hunter2")
	})
	t.Run("MissingDatabase", func(t *testing.T) {
		blobtest.WantAllToFail(t, blobtest.Open(t, edited(t, func(u *url.URL) { u.Path = "/missing" })), blobstore.ErrUnavailable)
	})
	t.Run("Faults", func(t *testing.T) {
		var proxy *faultproxy.Proxy
		location := edited(t, func(u *url.URL) {
			proxy = faultproxy.Start(t, u.Host)
			u.Host = proxy.Address()
		})
		blobtest.Faults(t, proxy, blobtest.Open(t, location), blobtest.Open(t, testsvc.WithParams(location, "timeout=50ms")))
	})
}

type database struct {
	kind   sqlstore.Dialect
	openDB func(*url.URL, *urls.Params) (*sql.DB, error)
	fresh  func(testing.TB) string
}

// open returns a store, and another way into its database.
func (d database) open(t *testing.T) (*blobstore.Store, *sql.DB) {
	location := d.fresh(t)
	u, err := urls.Parse(location)
	must(t, err)
	db, err := d.openDB(u, urls.ParamsOf(u))
	must(t, err)
	t.Cleanup(func() { _ = db.Close() })
	return blobtest.Open(t, location), db
}

func (d database) test(t *testing.T) {
	t.Run("Suite", func(t *testing.T) {
		storetest.Run(t, func(t *testing.T) *blobstore.Store { return blobtest.Open(t, d.fresh(t)) })
	})
	t.Run("NoChunkIsLeft", d.noChunkIsLeft)
	t.Run("StalledUpload", d.stalledUpload)
	t.Run("Overwritten", func(t *testing.T) {
		blobtest.Overwritten(t, blobtest.Open(t, d.fresh(t)), 20<<20, func() {}, func() {})
	})
	t.Run("UnknownError", d.unknownError)
	t.Run("ManyFolders", d.manyFolders)
	t.Run("NewerSchema", d.newerSchema)
	t.Run("OwnDatabaseAndMigration", d.ownDatabase)
}

func wantRows(t *testing.T, db *sql.DB, table string, want int) {
	t.Helper()
	var got int
	if must(t, db.QueryRow("SELECT count(*) FROM "+table).Scan(&got)); got != want {
		t.Fatalf("%s has %d rows, want %d", table, got, want)
	}
}

func (d database) noChunkIsLeft(t *testing.T) {
	store, db := d.open(t)
	ctx, large := t.Context(), blobtest.Content(2<<20+1)
	for range 2 {
		must(t, store.PutBytes(ctx, "key", large))
		wantRows(t, db, "claimbus_blob_chunks", 3)
	}
	if store.Put(ctx, "short", blobtest.Stream(large), 3<<20) == nil {
		t.Fatal("a short source was stored")
	}
	wantRows(t, db, "claimbus_blob_chunks", 3)
	must(t, store.Delete(ctx, "key"))
	wantRows(t, db, "claimbus_blob_chunks", 0)

	must(t, store.PutBytes(ctx, "key", large))
	must(t, store.PutBytes(ctx, "key", []byte("small")))
	if n, err := store.AbortUploads(ctx, time.Now().Add(-time.Hour), false); n != 0 || err != nil {
		t.Fatalf("AbortUploads = %d, %v", n, err)
	}
	wantRows(t, db, "claimbus_blob_chunks", 0)
	wantRows(t, db, "claimbus_blob_uploads", 0)
}

// stalledUpload checks that a queue in the same database can write while a source
// stalls, and that an upload which the janitor has removed cannot go on to
// make half a blob.
func (d database) stalledUpload(t *testing.T) {
	store, db := d.open(t)
	ctx, data := t.Context(), blobtest.Content(2<<20+1000)
	stall := blobtest.Midway(func() {
		queues, err := sqlqueue.New(db, sqlqueue.Dialect(d.kind), sqlqueue.Config{})
		must(t, err)
		must(t, errors.Join(queues.Declare(ctx, "queue", []string{"topic"}), queues.Close()))
		must(t, store.PutBytes(ctx, "other", nil))
		for _, step := range []struct {
			idleSince time.Duration
			dryRun    bool
			want      int
		}{{-time.Hour, false, 0}, {time.Hour, true, 1}, {time.Hour, false, 1}, {time.Hour, false, 0}} {
			if n, err := store.AbortUploads(ctx, time.Now().Add(step.idleSince), step.dryRun); n != step.want || err != nil {
				t.Errorf("AbortUploads(%+v) = %d, %v", step, n, err)
			}
		}
	})
	if err := store.Put(ctx, "key", io.MultiReader(bytes.NewReader(data), stall), -1); err == nil || !strings.Contains(err.Error(), "janitor") {
		t.Errorf("Put = %v, want it to fail for the janitor", err)
	}
	_, err := store.Get(ctx, "key")
	blobtest.WantKind(t, err, blobstore.ErrNotFound)
	wantRows(t, db, "claimbus_blob_chunks", 0)
}

// manyFolders crosses a page on a folder, beside names that sort next to it.
func (d database) manyFolders(t *testing.T) {
	store, db := d.open(t)
	must(t, store.PutBytes(t.Context(), "top0", nil))
	_, err := db.Exec(`WITH RECURSIVE series (n) AS (SELECT 1000 UNION ALL SELECT n + 1 FROM series WHERE n < 1699),
		names (name) AS (VALUES ('-x'), ('/a'), ('/b/c'), ('0/a'))
		INSERT INTO claimbus_blobs (key, id, size, modified, chunks) SELECT 'top/' || n || name, 0, 0, 1, 0 FROM series, names`)
	must(t, err)
	unseen := map[string]bool{}
	for n := 1000; n < 1700; n++ {
		for _, suffix := range []string{"-x false", " true", "0 true"} {
			unseen[fmt.Sprint("top/", n, suffix)] = true
		}
	}
	for entry, err := range store.List(t.Context(), "top") {
		must(t, err)
		line := fmt.Sprint(entry.Key, " ", entry.IsDir)
		if !unseen[line] {
			t.Fatalf("unexpected or repeated: %s", line)
		}
		delete(unseen, line)
	}
	if len(unseen) > 0 {
		t.Errorf("%d entries were not listed", len(unseen))
	}
}

func (d database) newerSchema(t *testing.T) {
	store, db := d.open(t)
	must(t, store.PutBytes(t.Context(), "key", nil))
	_, err := db.Exec("UPDATE claimbus_schema SET version = 99")
	must(t, err)
	older, err := sqlstore.New(db, d.kind, sqlstore.Config{})
	must(t, err)
	if err := older.Delete(t.Context(), "key"); !errors.Is(err, fault.ErrNewerFormat) {
		t.Errorf("Delete = %v, want ErrNewerFormat", err)
	}
	wantRows(t, db, "claimbus_blobs", 1)
}

func (d database) ownDatabase(t *testing.T) {
	_, db := d.open(t)
	db.SetMaxOpenConns(1)
	config, data := sqlstore.Config{TablePrefix: "mine_"}, blobtest.Content(3<<20)
	script, err := sqlstore.Schema(d.kind, config)
	must(t, err)
	_, err = db.Exec(script)
	must(t, err)
	store, err := sqlstore.New(db, d.kind, config)
	must(t, err)
	must(t, store.PutBytes(t.Context(), "key", data))
	must(t, store.Copy(t.Context(), "copy", "key"))
	blobtest.WantBlob(t, store, "copy", data)
	must(t, store.Close())
	wantRows(t, db, "mine_blobs", 2)

	if _, err := sqlstore.New(db, d.kind, sqlstore.Config{TablePrefix: "x; DROP TABLE y"}); err == nil {
		t.Error("a table prefix with SQL in it was taken")
	}
}
