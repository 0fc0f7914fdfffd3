package s3store

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/faultproxy"
	"github.com/claimbus/claimbus/internal/testsvc"
)

func testFaults(t *testing.T, server *testsvc.S3) {
	proxy, ctx := faultproxy.Start(t, strings.TrimPrefix(server.Endpoint, "http://")), t.Context()
	location := strings.Replace(server.StoreURL(t), server.Endpoint, "http://"+proxy.Address(), 1)
	store, data := openStore(t, location), content(48<<20)

	t.Run("CutUpload", func(t *testing.T) {
		cuts := 0
		cut := readerFunc(func([]byte) (int, error) {
			cuts += proxy.Cut()
			return 0, io.EOF
		})
		must(t, store.Put(ctx, "key", io.MultiReader(stream(data[:11<<20]), cut, stream(data[11<<20:31<<20]), cut, stream(data[31<<20:])), -1))
		if cuts == 0 {
			t.Error("no connection was cut")
		}
		wantBlob(t, store, "key", data)
	})
	t.Run("CutDownload", func(t *testing.T) {
		must(t, store.PutBytes(ctx, "key", data))
		body, err := store.Get(ctx, "key")
		must(t, err)
		defer body.Close()
		var got bytes.Buffer
		for _, step := range []int64{1000, 9 << 20} {
			_, err := io.CopyN(&got, body, step)
			must(t, err)
			if proxy.Cut() == 0 {
				t.Error("no connection was cut")
			}
		}
		_, err = got.ReadFrom(body)
		must(t, err)
		if !bytes.Equal(got.Bytes(), data) {
			t.Error("the resumed download differs")
		}
	})
	t.Run("Silence", func(t *testing.T) {
		proxy.Stall(true)
		defer proxy.Stall(false)
		for _, err := range tryEverything(ctx, driverOf(openStore(t, location+"&timeout=50ms"))) {
			if wantKind(t, err, blobstore.ErrUnavailable); errors.Is(err, context.Canceled) {
				t.Errorf("silence passes for a cancellation: %v", err)
			}
		}
	})
}

func testRestart(t *testing.T, server *testsvc.S3) {
	if !server.Killable() {
		t.Skip("needs a server of the tests' own")
	}
	store, data := openStore(t, server.StoreURL(t)), content(1<<20)
	must(t, store.PutBytes(t.Context(), "key", data))
	server.Kill()
	for _, err := range tryEverything(t.Context(), driverOf(store)) {
		wantKind(t, err, blobstore.ErrUnavailable)
	}
	server.Restart()
	wantBlob(t, store, "key", data)
}
