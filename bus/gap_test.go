package bus_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/databus"
)

func (w *world) refuseBlobs() {
	w.disk.fault.set(func(key string) error {
		if strings.HasPrefix(key, "blobs/") {
			return blobstore.ErrUnavailable
		}
		return nil
	})
}

func TestAHandlersSendsDoNotPassItsFailedUpload(t *testing.T) {
	uploadedLater := func() Scan { return large(1) }
	uploadedAtOnce := func() Scan {
		return Scan{N: 1, Image: databus.FromReader(bytes.NewReader(large(1).Thumb))}
	}
	for _, first := range []func() Scan{uploadedLater, uploadedAtOnce} {
		farWithAndWithoutMiddleware(t, bus.Config{Pack: []string{"next"}}, func(w *world, _ *farStore, b *bus.Bus) {
			next := serveQueue[Scan](w, b, "next", bus.EndpointConfig{Ordered: true}, nil)
			work := serve(w, b, bus.EndpointConfig{}, func(ctx context.Context, _ *bus.Message[Note]) error {
				b.SendAsync(ctx, "next", Scan{N: 9}, bus.WithGroup("other"))
				b.SendAsync(ctx, "next", first(), bus.WithGroup("one"))
				b.SendAsync(ctx, "next", Scan{N: 2}, bus.WithGroup("one"))
				b.SendAsync(ctx, "next", Scan{N: 3}, bus.WithGroup("one"))
				_, err := b.Send(ctx, "next", Scan{N: 4}, bus.WithGroup("one"))
				return err
			})
			w.refuseBlobs()
			w.send(b, Note{})
			w.after(time.Minute)
			equalNumbers(w, numbers(next, "one"))
			equal(w, "runs that reached the other group", len(numbers(next, "other")), len(work.all()))

			w.disk.fault.clear()
			w.after(time.Hour)
			equalNumbers(w, numbers(next, "one"), 1, 2, 3, 4)
			equal(w, "attempts used by the outage", work.Stats().Retried, 0)
		})
	}
}

func TestAHandlerThatHasSeenAFailureMaySendToItsGroup(t *testing.T) {
	farWithAndWithoutMiddleware(t, bus.Config{}, func(w *world, _ *farStore, b *bus.Bus) {
		next := serveQueue[Scan](w, b, "next", bus.EndpointConfig{Ordered: true}, nil)
		var sawFailure atomic.Bool
		work := serve(w, b, bus.EndpointConfig{}, func(ctx context.Context, _ *bus.Message[Note]) error {
			_, err := b.SendAsync(ctx, "next", large(1), bus.WithGroup("one")).Wait(ctx)
			sawFailure.Store(errors.Is(err, bus.ErrUnavailable))
			b.SendAsync(ctx, "next", Scan{N: 2}, bus.WithGroup("one"))
			return nil
		})
		w.refuseBlobs()
		w.send(b, Note{})
		w.after(time.Minute)
		equal(w, "saw the failure", sawFailure.Load(), true)
		equalNumbers(w, numbers(next, "one"), 2)
		equal(w, "runs", len(work.all()), 1)
	})
}
