package databus_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/databus"
)

var ctx = context.Background()

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

type fixture struct {
	*databus.DataBus
	t     failer
	store *blobstore.Store
}

func setup(t failer, config databus.Config) fixture {
	if config.Store == nil {
		config.Store = memstore.New()
	}
	d, err := databus.New(config)
	must(t, err)
	return fixture{d, t, config.Store}
}

func target(limit int) databus.Target {
	return databus.Target{Destination: databus.Queue("scans"), Limit: limit}
}

func (f fixture) fit(v any, limit int) (*databus.Envelope, databus.Report) {
	f.t.Helper()
	e := new(databus.Envelope)
	report, err := f.Fit(ctx, e, v, target(limit))
	must(f.t, err)
	if size := sizeOf(e); size > limit {
		f.t.Fatalf("the envelope has %d bytes, over the limit of %d", size, limit)
	}
	return e, report
}

func sizeOf(e *databus.Envelope) int {
	size := len(e.ID) + len(e.Type) + len(e.ContentType) + len(e.Body)
	for name, value := range e.Headers {
		size += len(name) + len(value)
	}
	return size
}

func (f fixture) keys() (keys []string) {
	for entry, err := range f.store.Walk(ctx, "") {
		must(f.t, err)
		keys = append(keys, entry.Key)
	}
	return keys
}

func (f fixture) stored(key string) []byte {
	r, err := f.store.Get(ctx, key)
	must(f.t, err)
	defer r.Close()
	data, err := io.ReadAll(r)
	must(f.t, err)
	return data
}

func readBlob(b databus.Blob) ([]byte, error) {
	r, err := b.Open(ctx)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	return io.ReadAll(r)
}

// noise does not compress.
func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// prose compresses about fivefold, and needs escaping.
func prose(seed byte, size int) string {
	random := rand.New(rand.NewChaCha8([32]byte{seed}))
	var text strings.Builder
	for text.Len() < size {
		fmt.Fprintf(&text, "level=info order=%d \"größe\"=%d status=delivered to the depot\n", random.IntN(1e5), random.IntN(100))
	}
	return strings.ToValidUTF8(text.String()[:size], "?")
}
