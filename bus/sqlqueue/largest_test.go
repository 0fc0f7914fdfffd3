package sqlqueue_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"testing"
	"time"

	_ "github.com/claimbus/claimbus/blobstore/sqlstore/sqlite"
	"github.com/claimbus/claimbus/bus"
	_ "github.com/claimbus/claimbus/bus/sqlqueue/sqlite"
	"github.com/claimbus/claimbus/databus"
)

func TestTheLargestURLParametersAndDelay(t *testing.T) {
	const longest, forever = "2562047h47m16.854775807s", time.Duration(1<<63 - 1)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	dir := t.TempDir()
	b, err := bus.Open(ctx, bus.Config{
		TransportURL: "sqlite://" + filepath.Join(dir, "queue.db") + "?max_message_size=256MiB&lease=" + longest,
		StoreURL:     "sqlite://" + filepath.Join(dir, "blobs.db") + "?timeout=" + longest,
		Logger:       slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()

	type file struct {
		Late bool
		Data databus.Blob
	}
	data := databus.FromBytes(bytes.Repeat([]byte("x"), 2<<20))
	_, lateErr := b.Send(ctx, "work", file{Late: true}, bus.WithDelay(forever))
	_, err = b.Send(ctx, "work", file{Data: data}, bus.WithTTL(forever))
	if err := errors.Join(lateErr, err); err != nil {
		t.Fatal(err)
	}
	calls := 0
	ep := b.Endpoint("work", bus.EndpointConfig{Concurrency: 1, Backoff: []time.Duration{0}})
	bus.Handle(ep, func(ctx context.Context, m *bus.Message[file]) error {
		calls++
		if m.Body.Late || m.Attempt == 1 {
			return errors.New("failed")
		}
		defer cancel()
		if err := m.Body.Data.SaveTo(ctx, filepath.Join(dir, "out")); err != nil {
			t.Error(err)
		}
		return nil
	})
	if err := ep.Run(ctx); err != nil || calls != 2 {
		t.Fatalf("%d calls: %v", calls, err)
	}
}
