package sqlstore_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// testContention replaces one key from many goroutines, as happens to a mark.
func testContention(t *testing.T, store *blobstore.Store) {
	var racing errgroup.Group
	for range 8 {
		racing.Go(func() error {
			for range 25 {
				if err := store.Driver().Put(t.Context(), "key", strings.NewReader("x"), 1); err != nil {
					return err
				}
			}
			return nil
		})
	}
	must(t, racing.Wait())
}

func testEveryCall(t *testing.T, store *blobstore.Store) {
	ctx, data := t.Context(), blobtest.Content(2<<20+1)
	must(t, store.PutBytes(ctx, "key", data))
	must(t, store.Copy(ctx, "copy", "key"))
	blobtest.WantBlob(t, store, "copy", data)
	for _, err := range store.List(ctx, "") {
		must(t, err)
	}
	must(t, store.Delete(ctx, "key", "copy"))
	_, err := store.AbortUploads(ctx, time.Now(), false)
	must(t, err)
}

// testRoles gives each role what the manual lists, and no more.
func testRoles(t *testing.T, admin string) {
	must(t, blobtest.Open(t, admin).PutBytes(t.Context(), "first", nil))
	user := testsvc.PostgresRole(t, admin, `REVOKE ALL ON SCHEMA public FROM PUBLIC; GRANT USAGE ON SCHEMA public TO @;
		GRANT SELECT ON claimbus_schema TO @; GRANT SELECT, INSERT, UPDATE, DELETE ON claimbus_blobs, claimbus_blob_chunks, claimbus_blob_uploads TO @`)
	testEveryCall(t, blobtest.Open(t, user))

	creator := testsvc.PostgresRole(t, admin, "GRANT USAGE, CREATE ON SCHEMA public TO @; GRANT SELECT, INSERT, UPDATE ON claimbus_schema TO @")
	testEveryCall(t, blobtest.Open(t, testsvc.WithParams(creator, "table_prefix=second_")))
	blobtest.WantAllToFail(t, blobtest.Open(t, creator), blobstore.ErrDenied)
}

func (d database) unknownError(t *testing.T) {
	store, db := d.open(t)
	must(t, store.PutBytes(t.Context(), "key", nil))
	_, err := db.Exec("ALTER TABLE claimbus_blobs RENAME COLUMN size TO other")
	must(t, err)
	_, err = store.Driver().Get(t.Context(), "key", 0)
	blobtest.WantKind(t, err, blobstore.ErrUnavailable)
	if !strings.Contains(err.Error(), "size") {
		t.Errorf("%v lacks the database's words", err)
	}
}

func TestFullDisk(t *testing.T) {
	for _, size := range []int{300 << 10, 3 << 20} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			ctx, dir, data := t.Context(), testsvc.SmallDisk(t, 32<<20), blobtest.Content(size)
			store := blobtest.Open(t, "sqlite://"+filepath.Join(dir, "store.db"))
			put := func(key string) error {
				return store.Driver().Put(ctx, key, strings.NewReader(string(data)), int64(size))
			}
			must(t, store.PutBytes(ctx, "mark", []byte("before")))
			var keys []string
			for {
				key := fmt.Sprint("blob", len(keys))
				err := put(key)
				if errors.Is(err, blobstore.ErrUnavailable) {
					break
				}
				must(t, err)
				keys = append(keys, key)
			}
			testsvc.FillDisk(t, dir)

			must(t, store.PutBytes(ctx, "mark", []byte("after")))
			blobtest.WantBlob(t, store, keys[0], data)
			must(t, store.Delete(ctx, keys...))
			_, err := store.AbortUploads(ctx, time.Now().Add(time.Hour), false)
			must(t, err)
			must(t, put("again"))
		})
	}
}
