package ftpstore_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/stagedtest"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// An hour's folder that is long past its retention.
const (
	blobs   = "blobs/queue.orders/2020-01-02-15_336h"
	letters = "dead/queue.orders/2020-01-02-15_336h"
	digest  = "0123456789abcdef0123456789abcdef"
)

// crowded returns a store with so many blobs, of which the first have a dead
// letter, and the local path of the blobs.
func crowded(t *testing.T, server *testsvc.FTPServer, blobCount, letterCount int) (*blobstore.Store, string) {
	location, dir := remote(server, "ftp").Place(t)
	store := open(t, location)
	// The server makes the folders, so that it may delete in them.
	for _, folder := range []string{blobs, letters} {
		must(t, store.PutBytes(t.Context(), folder+"/seed", nil))
		must(t, os.Remove(filepath.Join(dir, folder, "seed")))
	}
	for i := range blobCount {
		message := uuid.NewSHA1(uuid.Nil, fmt.Append(nil, i)).String()
		must(t, os.WriteFile(filepath.Join(dir, blobs, message+"."+digest), nil, 0o644))
		if i < letterCount {
			must(t, os.WriteFile(filepath.Join(dir, letters, message+".queue.orders."+digest+".0"), nil, 0o644))
		}
	}
	return store, filepath.Join(dir, blobs)
}

func wantCount(t *testing.T, dir string, want int) {
	t.Helper()
	files, err := os.ReadDir(dir)
	if len(files) != want || err != nil && want > 0 {
		t.Errorf("%d blobs are left (%v), want %d", len(files), err, want)
	}
}

func TestLettersPastPureFTPdsLimitKeepTheirBlobs(t *testing.T) {
	store, dir := crowded(t, testsvc.PureFTPd(t), 10_520, 10_500)
	_, err := janitor.Sweep(t.Context(), store, janitor.Config{})
	must(t, err)
	wantCount(t, dir, 10_500)
}

func TestFoldersPastTheServersLimit(t *testing.T) {
	const limit = 50
	server := testsvc.PureFTPd(t, "--limitrecursion", fmt.Sprint(limit, ":8"))

	t.Run("AreListedWholeOrNotAtAll", func(t *testing.T) {
		for _, size := range []int{limit - 3, limit - 2, limit - 1, limit, limit + 1, 2*limit - 1, 2 * limit, 2*limit + 1, 5 * limit} {
			store, _ := crowded(t, server, size, 0)
			seen := map[string]bool{}
			var last error
			for entry, err := range store.List(t.Context(), blobs) {
				if seen[entry.Key] || err == nil && time.Since(entry.Modified).Abs() > time.Hour {
					t.Errorf("%+v is listed twice, or with a wrong time", entry)
				}
				seen[entry.Key], last = true, err
			}
			if size >= 2*limit {
				wantKind(t, last, blobstore.ErrUnavailable, "Output truncated to 50 matches")
			} else if last != nil || len(seen) != size {
				t.Errorf("listed %d of %d blobs: %v", len(seen), size, last)
			}
		}
	})
	t.Run("ServeEveryBlob", func(t *testing.T) {
		store, _ := crowded(t, server, 5*limit, 0)
		must(t, store.PutBytes(t.Context(), blobs+"/8", []byte("in the middle")))
		stagedtest.WantBlob(t, store, blobs+"/8", "in the middle")
		must(t, store.Delete(t.Context(), blobs+"/8", blobs+"/9"))
		_, err := store.Get(t.Context(), blobs+"/8")
		wantKind(t, err, blobstore.ErrNotFound, "")
	})
	t.Run("EndForACallerThatDeletes", func(t *testing.T) {
		store, dir := crowded(t, server, 10*limit, 0)
		for entry, err := range store.List(t.Context(), blobs) {
			must(t, err)
			must(t, store.Delete(t.Context(), entry.Key))
		}
		wantCount(t, dir, 0)
	})
	t.Run("AreCleanedByTheJanitor", func(t *testing.T) {
		store, dir := crowded(t, server, 10*limit, 10)
		for sweeps := 1; ; sweeps++ {
			_, err := janitor.Sweep(t.Context(), store, janitor.Config{})
			if err == nil {
				break
			}
			if sweeps == 10 || !strings.Contains(err.Error(), "LimitRecursion") {
				t.Fatalf("sweep %d: %v", sweeps, err)
			}
		}
		wantCount(t, dir, 10)
	})
	t.Run("OfLettersStopTheJanitor", func(t *testing.T) {
		store, dir := crowded(t, server, 5*limit, 5*limit)
		_, err := janitor.Sweep(t.Context(), store, janitor.Config{})
		wantKind(t, err, blobstore.ErrUnavailable, "Output truncated")
		wantCount(t, dir, 5*limit)
	})
}

func TestOneSweepClearsAFolderOfAnySize(t *testing.T) {
	if os.Getenv("CLAIMBUS_TEST_FULL") != "1" {
		t.Skip("set CLAIMBUS_TEST_FULL=1 to delete 60,000 files")
	}
	store, dir := crowded(t, testsvc.PureFTPd(t), 60_000, 100)
	_, err := janitor.Sweep(t.Context(), store, janitor.Config{})
	must(t, err)
	wantCount(t, dir, 100)
}
