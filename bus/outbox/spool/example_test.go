package spool_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	_ "github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	_ "github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/outbox/spool"
)

// A send succeeds while the broker cannot take it, and arrives later.
func ExampleNew() {
	type Order struct{ ID string }
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)
	b, err := bus.Open(ctx, bus.Config{
		TransportURL: "mem://",
		StoreURL:     "mem://",
		Spool:        spool.New(filepath.Join(dir, "spool.db"), spool.Config{}),
	})
	check(err)
	defer b.Close()

	b.Pause() // to the spool, this is like a broker that is down
	_, err = b.Send(ctx, "billing", Order{ID: "A-7"})
	fmt.Println("the send's error:", err)
	b.Resume()

	billing := b.Endpoint("billing", bus.EndpointConfig{})
	bus.Handle(billing, func(_ context.Context, m *bus.Message[Order]) error {
		fmt.Println("handled", m.Body.ID)
		stop()
		return nil
	})
	check(billing.Run(ctx))
	// Output:
	// the send's error: <nil>
	// handled A-7
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
