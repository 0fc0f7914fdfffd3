package natsstore

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// fill writes empty blobs in batches, which is quicker than puts.
func fill(t *testing.T, d *driver, format string, count int) {
	conn, err := d.connect(t.Context())
	must(t, err)
	must(t, d.confirmFolders(t.Context(), format))
	for start := 0; start < count; start += 1000 {
		var batch []*nats.Msg
		for i := start; i < min(start+1000, count); i++ {
			batch = append(batch, &nats.Msg{Subject: d.entry(kindKey, fmt.Sprintf(format, i)), Data: record{}.encode()})
		}
		for _, answer := range conn.RequestAll(t.Context(), batch) {
			must(t, answer.Err)
		}
	}
}

// listed returns a listing's keys, and what the server sent for it.
func listed(t *testing.T, d *driver, dir, prefix string) (keys map[string]bool, traffic nats.Statistics) {
	conn, err := d.connect(t.Context())
	must(t, err)
	before := conn.NATS.Stats()
	keys = map[string]bool{}
	for entry, err := range d.ListPrefix(t.Context(), dir, prefix) {
		must(t, err)
		if keys[entry.Key] {
			t.Fatalf("%s is listed twice", entry.Key)
		}
		keys[entry.Key] = true
	}
	after := conn.NATS.Stats()
	return keys, nats.Statistics{InMsgs: after.InMsgs - before.InMsgs, InBytes: after.InBytes - before.InBytes}
}

func TestListingReadsOnlyItsFolder(t *testing.T) {
	many := 3 * pageSize
	if os.Getenv("CLAIMBUS_TEST_FULL") == "1" {
		many = 300_000
	}
	store := blobtest.Open(t, storeURL(testsvc.StartNATS(t, testsvc.NATSOptions{}).URL))
	d := driverOf(store)
	fill(t, d, "blobs/small/%d", 10)
	fill(t, d, "blobs/large/%d.part", many)
	fill(t, d, "blobs/same/stem.%d", pageSize+1)
	for dir, want := range map[string]int{"": 1, "blobs": 3, "blobs/small": 10} {
		keys, traffic := listed(t, d, dir, "")
		t.Logf("%q, beside %d keys: %d answers, %d bytes", dir, many, traffic.InMsgs, traffic.InBytes)
		if len(keys) != want || traffic.InMsgs > uint64(want+2) || traffic.InBytes > 10_000 {
			t.Errorf("%q has %d entries, want %d for a call each and two more", dir, len(keys), want)
		}
	}
	if keys, traffic := listed(t, d, "blobs/large", "42."); len(keys) != 1 || traffic.InMsgs > 3 {
		t.Errorf("found %d keys of one message with %d calls", len(keys), traffic.InMsgs)
	}
	if keys, _ := listed(t, d, "blobs/same", ""); len(keys) != pageSize+1 {
		t.Errorf("listed %d keys that share a shard", len(keys))
	}

	// What is deleted meanwhile must not make a later page skip anything.
	seen := map[string]bool{}
	for entry, err := range store.List(t.Context(), "blobs/large") {
		must(t, err)
		seen[entry.Key] = true
		if len(seen)%(many/100) == 0 {
			must(t, store.Delete(t.Context(), entry.Key))
		}
	}
	if len(seen) != many {
		t.Errorf("listed %d of %d keys", len(seen), many)
	}
}

func TestFolderMarkers(t *testing.T) {
	location, ctx := storeURL(testsvc.StartNATS(t, testsvc.NATSOptions{}).URL), t.Context()
	writer, janitor := blobtest.Open(t, location), blobtest.Open(t, location)
	d := driverOf(janitor)
	prune := func() error {
		_, err := janitor.AbortUploads(ctx, time.Unix(1, 0), false)
		return err
	}
	putAndFind := func(key string) error {
		if err := writer.PutBytes(ctx, key, nil); err != nil {
			return err
		}
		for entry, err := range janitor.Walk(ctx, "") {
			if err != nil {
				return err
			}
			if entry.Key == key {
				return writer.Delete(ctx, key)
			}
		}
		return fmt.Errorf("%s was put, and is not listed", key)
	}

	must(t, putAndFind("a/b/key"))
	must(t, prune())
	wantCount(t, d, d.index, d.inside(kindFolder, "")+">", 0)
	must(t, putAndFind("a/b/key"))
	must(t, d.purge(ctx, d.index, "", 0)) // as an operator might
	must(t, putAndFind("a/b/key"))

	var writers, pruners errgroup.Group
	var done atomic.Bool
	for i := range 2 {
		pruners.Go(func() (err error) {
			for err == nil && !done.Load() {
				err = prune()
			}
			return err
		})
		writers.Go(func() (err error) {
			for round := 0; round < 200 && err == nil; round++ {
				err = putAndFind(fmt.Sprintf("a/%d/key", i))
			}
			return err
		})
	}
	err := writers.Wait()
	done.Store(true)
	must(t, errors.Join(err, pruners.Wait()))
}
