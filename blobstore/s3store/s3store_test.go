package s3store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/blobtest"
	"github.com/claimbus/claimbus/blobstore/storetest"
	"github.com/claimbus/claimbus/internal/testrig/faultproxy"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func TestServers(t *testing.T) {
	// SeaweedFS takes no data for its first 15 seconds, so MinIO goes meanwhile.
	seaweed := testsvc.SeaweedFS(t)
	t.Run("MinIO", testMinIO)
	t.Run("SeaweedFS", func(t *testing.T) { testServer(t, seaweed) })
}

func testMinIO(t *testing.T) {
	server := testsvc.MinIO(t)
	testServer(t, server)
	t.Run("Encryption", func(t *testing.T) { testEncryption(t, server) })
	t.Run("Inspect", func(t *testing.T) { testInspect(t, server) })
	t.Run("Policies", func(t *testing.T) { testPolicies(t, server) })
	t.Run("Faults", func(t *testing.T) { testFaults(t, server) })
	t.Run("Restart", func(t *testing.T) { testRestart(t, server) })
}

func testServer(t *testing.T, server *testsvc.S3) {
	server.Setenv(t)
	t.Run("Suite", func(t *testing.T) {
		storetest.Run(t, func(t *testing.T) *blobstore.Store { return blobtest.Open(t, server.StoreURL(t)) })
	})
	t.Run("MissingBucket", func(t *testing.T) { testMissingBucket(t, server) })
	t.Run("WrongSecret", func(t *testing.T) { testWrongSecret(t, server) })
	t.Run("AbortUploads", func(t *testing.T) { testAbortUploads(t, server) })
	t.Run("FailedUpload", func(t *testing.T) { testFailedUpload(t, server) })
	t.Run("MultipartCopy", func(t *testing.T) { testMultipartCopy(t, server) })
	t.Run("OwnClient", func(t *testing.T) { testOwnClient(t, server) })
	t.Run("KeyBehindEmptyFolders", func(t *testing.T) { testKeyBehindEmptyFolders(t, server) })
	t.Run("PlainBucket", func(t *testing.T) {
		findings, err := blobtest.Open(t, server.StoreURL(t)).Inspect(t.Context())
		if err != nil || len(findings) > 0 {
			t.Errorf("Inspect = %v, %v; want nothing", findings, err)
		}
	})
}

func testMissingBucket(t *testing.T, server *testsvc.S3) {
	store := blobtest.Open(t, "s3://no-such-bucket/store?endpoint="+server.Endpoint)
	d, ctx := driverOf(store), t.Context()
	_, err := d.Get(ctx, "key", 0)
	blobtest.WantKind(t, err, blobstore.ErrUnavailable)
	if !strings.Contains(err.Error(), `"no-such-bucket" does not exist`) {
		t.Errorf("the error does not name the bucket: %v", err)
	}
	blobtest.WantKind(t, d.Copy(ctx, "to", "from"), blobstore.ErrUnavailable)
	blobtest.WantKind(t, blobtest.ListError(t, store), blobstore.ErrUnavailable)
}

func testWrongSecret(t *testing.T, server *testsvc.S3) {
	t.Setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret")
	blobtest.WantAllToFail(t, blobtest.Open(t, server.StoreURL(t)), blobstore.ErrDenied, "wrong-secret")
}

func testFaults(t *testing.T, server *testsvc.S3) {
	proxy := faultproxy.Start(t, strings.TrimPrefix(server.Endpoint, "http://"))
	location := strings.Replace(server.StoreURL(t), server.Endpoint, "http://"+proxy.Address(), 1)
	blobtest.Faults(t, proxy, blobtest.Open(t, location), blobtest.Open(t, location+"&timeout=50ms"))
}

func testRestart(t *testing.T, server *testsvc.S3) {
	if !server.Killable() {
		t.Skip("needs a server of the tests' own")
	}
	store, data := blobtest.Open(t, server.StoreURL(t)), blobtest.Content(1<<20)
	must(t, store.PutBytes(t.Context(), "key", data))
	server.Kill()
	blobtest.WantAllToFail(t, store, blobstore.ErrUnavailable)
	server.Restart()
	blobtest.WantBlob(t, store, "key", data)
}

func testAbortUploads(t *testing.T, server *testsvc.S3) {
	location, ctx := server.StoreURL(t), t.Context()
	store := blobtest.Open(t, location)
	neighbour := blobtest.Open(t, strings.Replace(location, "/store?", "/store2?", 1))
	elsewhere := blobtest.Open(t, server.StoreURL(t))
	begin := func(store *blobstore.Store, key string) *upload {
		u := driverOf(store).newUpload(key)
		must(t, u.Begin(ctx))
		must(t, u.Part(ctx, 0, section(blobtest.Content(5<<20))))
		return u
	}
	begin(store, "a/killed+1")
	live, foreign, distant := begin(store, "a/live"), begin(neighbour, "a/foreign"), begin(elsewhere, "a/distant")
	time.Sleep(1100 * time.Millisecond) // some servers count in whole seconds
	idleSince := time.Now()
	time.Sleep(1100 * time.Millisecond)
	must(t, live.Part(ctx, 1, section([]byte("more"))))

	for _, step := range []struct {
		dryRun bool
		want   int
	}{{true, 1}, {false, 1}, {false, 0}} {
		if n, err := store.AbortUploads(ctx, idleSince, step.dryRun); n != step.want || err != nil {
			t.Fatalf("AbortUploads(dryRun=%v) = %d, %v; want %d", step.dryRun, n, err, step.want)
		}
	}
	must(t, live.Commit(ctx, 2))
	must(t, foreign.Commit(ctx, 1))
	must(t, distant.Commit(ctx, 1))
}

func testFailedUpload(t *testing.T, server *testsvc.S3) {
	store := blobtest.Open(t, server.StoreURL(t))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	source := io.MultiReader(bytes.NewReader(blobtest.Content(11<<20)), blobtest.Midway(func() {
		if n := openUploads(t, store); n != 1 {
			t.Errorf("%d uploads are open midway, want 1", n)
		}
		cancel()
	}))
	if err := store.Put(ctx, "key", source, -1); !errors.Is(err, context.Canceled) {
		t.Fatalf("Put = %v, want it cancelled", err)
	}
	if n := openUploads(t, store); n != 0 {
		t.Errorf("%d uploads are left", n)
	}
}

func openUploads(t *testing.T, store *blobstore.Store) int {
	d := driverOf(store)
	out, err := d.client.ListMultipartUploads(t.Context(), &s3.ListMultipartUploadsInput{Bucket: d.bucket})
	must(t, err)
	return len(out.Uploads)
}

func testMultipartCopy(t *testing.T, server *testsvc.S3) {
	store, data := blobtest.Open(t, server.StoreURL(t)), blobtest.Content(int(copyLimits.Whole)+3)
	must(t, store.PutBytes(t.Context(), "from+1=~", data))
	must(t, driverOf(store).Copy(t.Context(), "to", "from+1=~"))
	blobtest.WantBlob(t, store, "to", data)
}

func testKeyBehindEmptyFolders(t *testing.T, server *testsvc.S3) {
	store, ctx := blobtest.Open(t, server.StoreURL(t)), t.Context()
	var gone []string
	for i := range 30 {
		gone = append(gone, fmt.Sprintf("dead/a/%d/deep/key", i), fmt.Sprintf("dead/%d/key", i))
	}
	for _, key := range append(gone, "dead/a/z/key") {
		must(t, store.PutBytes(ctx, key, nil))
	}
	must(t, store.Delete(ctx, gone...))
	var found []string
	for entry, err := range store.Walk(ctx, "") {
		must(t, err)
		found = append(found, entry.Key)
	}
	if len(found) != 1 || found[0] != "dead/a/z/key" {
		t.Errorf("found %q, want the one key that is left", found)
	}
}

func testOwnClient(t *testing.T, server *testsvc.S3) {
	client, bucket, data := plainClient(server), server.Bucket(t), blobtest.Content(1000)
	store, err := New(client, Config{Bucket: bucket, Prefix: "/some folder/é/"})
	must(t, err)
	must(t, store.PutBytes(t.Context(), "key", data))
	must(t, store.Copy(t.Context(), "copy", "key"))
	blobtest.WantBlob(t, store, "copy", data)
	listed := 0
	for _, err := range store.List(t.Context(), "") {
		must(t, err)
		listed++
	}
	if listed != 2 {
		t.Errorf("listed %d keys, want 2", listed)
	}
	must(t, store.Close())
	_, err = client.HeadObject(t.Context(), &s3.HeadObjectInput{Bucket: &bucket, Key: new("some folder/é/key")})
	must(t, err)
}

func TestBadURLs(t *testing.T) {
	(&testsvc.S3{AccessKey: "a", SecretKey: "b"}).Setenv(t)
	t.Setenv("AWS_REGION", "")
	t.Setenv("AWS_DEFAULT_REGION", "")
	for location, want := range map[string]string{
		"s3:///prefix":                         "needs a bucket",
		"s3://bucket":                          "no AWS region",
		"s3://key:hunter2@bucket":              "takes no credentials",
		"s3://localhost:9000/bucket":           "starts with the bucket",
		"s3://bucket/a/../b":                   "segment",
		"s3://bucket/a//b":                     "segment",
		"s3://b/" + strings.Repeat("p", 400):   "limit is 323",
		"s3://bucket?regoin=x":                 `unknown parameter "regoin"`,
		"s3://bucket?endpoint=localhost:9000":  "must look like",
		"s3://b?endpoint=http://a:hunter2@h":   "must look like",
		"s3://bucket?sse=yes":                  "must be",
		"s3://bucket?sse=AES256&kms_key_id=id": "does not go with",
	} {
		_, err := blobstore.Open(t.Context(), location)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Open(%q) = %v, want %q and no secret", location, err, want)
		}
	}
}

var must = blobtest.Must

func driverOf(store *blobstore.Store) *driver { return store.Driver().(*driver) }

func section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}
