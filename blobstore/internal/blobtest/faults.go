package blobtest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"testing"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/testrig/faultproxy"
)

// Faults cuts and stalls the proxy that both stores connect through. impatient
// has a very short timeout.
func Faults(t *testing.T, proxy *faultproxy.Proxy, store, impatient *blobstore.Store) {
	ctx, data := t.Context(), Content(48<<20)
	t.Run("CutTransfers", func(t *testing.T) {
		cuts := 0
		cut := Midway(func() { cuts += proxy.Cut() })
		Must(t, store.Put(ctx, "key", io.MultiReader(Stream(data[:11<<20]), cut, Stream(data[11<<20:41<<20]), cut, Stream(data[41<<20:])), -1))
		if cuts == 0 {
			t.Error("no connection of the upload was cut")
		}
		body, err := store.Get(ctx, "key")
		Must(t, err)
		defer body.Close()
		cuts = 0
		WantRest(t, io.MultiReader(io.LimitReader(body, 1000), cut, io.LimitReader(body, 9<<20), cut, body), data)
		if cuts == 0 {
			t.Error("no connection of the download was cut")
		}
	})
	const pastReadAhead = 80 << 20
	t.Run("OverwrittenBetweenRanges", func(t *testing.T) {
		Overwritten(t, store, pastReadAhead, func() { proxy.SetRate(25e6) }, func() { proxy.SetRate(0) })
	})
	t.Run("OverwrittenAfterACut", func(t *testing.T) { Overwritten(t, store, pastReadAhead, func() {}, func() { proxy.Cut() }) })
	t.Run("Silence", func(t *testing.T) {
		proxy.Stall(true)
		defer proxy.Stall(false)
		for _, err := range WantAllToFail(t, impatient, blobstore.ErrUnavailable) {
			if errors.Is(err, context.Canceled) {
				t.Errorf("silence passes for a cancellation: %v", err)
			}
		}
	})
}

// Overwritten replaces a blob during its download. size must be more than the
// driver has read ahead after 9 MiB. One of the steps, before the download and
// midway, must make it take another request.
func Overwritten(t *testing.T, store *blobstore.Store, size int, before, midway func()) {
	ctx, old := t.Context(), Content(size)
	Must(t, store.PutBytes(ctx, "key", old))
	before()
	body, err := store.Get(ctx, "key")
	Must(t, err)
	defer body.Close()
	// Past the first range, because MinIO holds a put back while it serves one.
	offset, err := io.CopyN(io.Discard, body, 9<<20)
	Must(t, err)
	midway()
	Must(t, store.PutBytes(ctx, "key", Content(size)))
	got, err := io.ReadAll(body)
	if err == nil || !bytes.HasPrefix(old[offset:], got) {
		t.Errorf("read %d bytes, %v; want old bytes alone, then an error", len(got), err)
	}
}
