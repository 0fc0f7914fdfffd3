package main

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/cmd/internal/cli"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
)

func TestTheDefaultStoreFreesAQueueThatWasUsedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		must := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		ctx, broker := t.Context(), memqueue.New(memqueue.Config{})
		defer broker.Close()
		b, err := bus.Open(ctx, bus.Config{Transport: broker, Store: memstore.New()})
		must(err)
		defer b.Close()
		for _, queue := range []string{"read", "unread"} {
			_, err := b.Send(ctx, queue, file{Data: databus.FromBytes([]byte(noise(2 << 20)))})
			must(err)
		}
		receiver, err := broker.OpenReceiver(ctx, "read", 1)
		must(err)
		defer receiver.Close()
		_, err = receiver.Receive(ctx, 1)
		must(err)

		for range 4 {
			time.Sleep(7 * 24 * time.Hour)
			sweepEmbedded(ctx, &cli.Env{Embedded: true}, b)
		}
		var left []databus.Destination
		for entry, err := range b.Store().Walk(ctx, layout.BlobRoot) {
			must(err)
			folder, _, _ := layout.ParseBlobKey(entry.Key)
			left = append(left, folder.Destination)
		}
		if len(left) != 1 || left[0] != databus.Queue("unread") {
			t.Fatalf("blobs are left for %v", left)
		}
	})
}
