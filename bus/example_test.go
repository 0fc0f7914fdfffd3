package bus_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"strings"

	_ "github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	_ "github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/databus"
)

// Ten megabytes cross a queue that takes 64 KiB.
func Example() {
	type Report struct {
		Title string
		Pages databus.Blob
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b, err := bus.Open(ctx, bus.Config{TransportURL: "mem://", StoreURL: "mem://", MaxMessageSize: bus.LimitAzureQueue})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	pages := strings.NewReader(strings.Repeat("a page... ", 1_000_000))
	if _, err := b.Send(ctx, "reports", Report{Title: "Q1", Pages: databus.FromReader(pages)}); err != nil {
		log.Fatal(err)
	}

	ep := b.Endpoint("reports", bus.EndpointConfig{})
	bus.Handle(ep, func(ctx context.Context, m *bus.Message[Report]) error {
		defer stop()
		r, err := m.Body.Pages.Open(ctx)
		if err != nil {
			return err
		}
		size, err := io.Copy(io.Discard, r)
		fmt.Println(m.Body.Title, size)
		return err
	})
	if err := ep.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: Q1 10000000
}

// One goroutine keeps many sends in flight, and checks them all afterwards.
func ExampleBus_SendAsync() {
	type Reading struct{ Celsius int }
	ctx := context.Background()
	b, err := bus.Open(ctx, bus.Config{TransportURL: "mem://", StoreURL: "mem://"})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	var pending []*bus.Pending
	for celsius := range 1000 {
		pending = append(pending, b.SendAsync(ctx, "readings", Reading{celsius}))
	}
	var failures error
	for _, p := range pending {
		_, err := p.Wait(ctx)
		failures = errors.Join(failures, err)
	}
	fmt.Println(b.Stats().Sent, failures)
	// Output: 1000 <nil>
}

// A batch's items are handled in order, each by the handler of its type.
func ExampleBus_SendBatch() {
	type AddLine struct{ SKU string }
	type Submit struct{}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b, err := bus.Open(ctx, bus.Config{TransportURL: "mem://", StoreURL: "mem://"})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	if _, err := b.SendBatch(ctx, "orders", []any{AddLine{"A1"}, AddLine{"B2"}, Submit{}}, bus.WithID("order-7")); err != nil {
		log.Fatal(err)
	}

	ep := b.Endpoint("orders", bus.EndpointConfig{})
	bus.Handle(ep, func(_ context.Context, m *bus.Message[AddLine]) error {
		fmt.Println(m.ID, "add", m.Body.SKU)
		return nil
	})
	bus.Handle(ep, func(_ context.Context, m *bus.Message[Submit]) error {
		fmt.Println(m.ID, "submit")
		stop()
		return nil
	})
	if err := ep.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// order-7/1 add A1
	// order-7/2 add B2
	// order-7/3 submit
}
