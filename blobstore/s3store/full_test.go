package s3store

import (
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"testing"

	"github.com/zeebo/xxh3"

	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// TestFiveGiB streams and copies a blob past CopyObject's limit, in a process
// of its own, whose peak memory it checks. It needs 11 GiB of disk, and no -race.
func TestFiveGiB(t *testing.T) {
	if os.Getenv("CLAIMBUS_TEST_FULL") != "1" {
		t.Skip("set CLAIMBUS_TEST_FULL=1")
	}
	location := os.Getenv("CLAIMBUS_TEST_FIVE_GIB")
	if location == "" {
		server := testsvc.MinIO(t)
		server.Setenv(t)
		child := exec.Command(os.Args[0], "-test.run=^TestFiveGiB$", "-test.v")
		child.Env = append(os.Environ(), "CLAIMBUS_TEST_FIVE_GIB="+server.StoreURL(t))
		out, err := child.CombinedOutput()
		t.Logf("%s", out)
		must(t, err)
		return
	}

	const size = 5<<30 + 1
	store, ctx := blobtest.Open(t, location), t.Context()
	for _, stated := range []int64{size, -1} {
		sent, received := xxh3.New(), xxh3.New()
		must(t, store.Put(ctx, "sent", io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{byte(stated)}), size), sent), stated))
		must(t, store.Copy(ctx, "copy", "sent"))
		body, err := store.Get(ctx, "copy")
		must(t, err)
		n, err := io.Copy(received, body)
		must(t, err)
		must(t, body.Close())
		if n != size || received.Sum128() != sent.Sum128() {
			t.Fatalf("got back %d bytes that differ from those sent", n)
		}
		must(t, store.Delete(ctx, "sent", "copy"))
	}

	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		t.Skip("peak memory is known only on Linux")
	}
	peak, err := strconv.Atoi(string(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)[1]))
	must(t, err)
	if t.Logf("peak RSS: %d MiB", peak>>10); peak >= 128<<10 {
		t.Error("the limit is 128 MiB")
	}
}
