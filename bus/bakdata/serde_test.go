package bakdata_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	_ "github.com/claimbus/claimbus/blobstore/s3store"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/bakdata"
	_ "github.com/claimbus/claimbus/bus/kafka"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

const serdeProject = `<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>test</groupId><artifactId>producer</artifactId><version>1</version>
  <dependencies>
    <dependency><groupId>com.bakdata.kafka</groupId><artifactId>large-message-serde</artifactId><version>3.1.1</version></dependency>
    <dependency><groupId>org.apache.kafka</groupId><artifactId>kafka-clients</artifactId><version>4.2.0</version></dependency>
  </dependencies>
</project>`

func TestRecordsFromTheJavaSerde(t *testing.T) {
	jars := testsvc.Maven(t, "large-message-serde-3.1.1", serdeProject)
	minio, kafka := testsvc.MinIO(t), testsvc.StartKafka(t)
	minio.Setenv(t)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()

	// The serde stores a value of a million bytes or more.
	noise := make([]byte, 1_200_000)
	_, _ = rand.Read(noise)
	files := map[string][]byte{}
	for _, payload := range [][]byte{[]byte("\x01small"), bytes.Repeat([]byte("claim check "), 200_000), noise} {
		name := filepath.Join(t.TempDir(), "payload")
		check(t, os.WriteFile(name, payload, 0o600))
		files[name] = payload
	}

	bucket, err := blobstore.Open(ctx, minio.StoreURL(t))
	check(t, err)
	defer bucket.Close()
	broker, err := transport.Open(ctx, kafka.URL)
	check(t, err)
	defer broker.Close()
	resolver := bakdata.Resolver{Buckets: []*blobstore.Store{bucket}}
	b, err := bus.Open(ctx, bus.Config{Transport: broker, Store: memstore.New(), Resolvers: []transport.Resolver{resolver}})
	check(t, err)
	defer b.Close()

	const forms = 6
	handled := make(chan *bus.Message[[]byte], 2*forms*len(files))
	ep := b.Endpoint("orders", bus.EndpointConfig{})
	bus.HandleRaw(ep, func(_ context.Context, m *bus.Message[[]byte]) error {
		handled <- m
		return nil
	})
	check(t, ep.Declare(ctx))

	args := append([]string{bucket.Location() + "/base/", kafka.Address, "orders"}, slices.Collect(maps.Keys(files))...)
	if out, err := minio.Java(ctx, jars, "testdata/Producer.java", args...).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	stopped := make(chan error, 1)
	go func() { stopped <- ep.Run(ctx) }()
	for seen := map[[2]string]bool{}; len(seen) < forms*len(files); {
		select {
		case m := <-handled:
			form, file := m.Headers["form"], m.Headers["file"]
			seen[[2]string{form, file}] = true
			if !bytes.Equal(m.Body, files[file]) {
				t.Errorf("%s: %d bytes were sent, and the handler got %d: %.40q", form, len(files[file]), len(m.Body), m.Body)
			}
		case err := <-stopped:
			t.Fatalf("the endpoint stopped with %v, having handled %v", err, seen)
		}
	}
	cancel()
	check(t, <-stopped)

	blobs := 0
	for _, err := range bucket.List(t.Context(), "base/orders/values") {
		check(t, err)
		blobs++
	}
	if blobs != 2*forms {
		t.Errorf("the bucket has %d blobs, and want two for each form", blobs)
	}
}
