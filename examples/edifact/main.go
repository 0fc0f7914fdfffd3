// Edifact sends an order in the shape of an EDIFACT interchange: thousands of
// small properties, none large enough to move by itself. The whole body goes to
// the store in one upload.
//
//	go run ./examples/edifact
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"reflect"

	_ "github.com/claimbus/claimbus/blobstore/memstore" // mem://
	"github.com/claimbus/claimbus/bus"
	_ "github.com/claimbus/claimbus/bus/memqueue" // mem://
	"github.com/claimbus/claimbus/databus"
)

// Interchange is the message. Nothing in it is marked as large.
type Interchange struct {
	Reference string
	Lines     []Line
}

// Line holds an item's LIN, PIA, QTY and PRI segments.
type Line struct {
	GTIN, SupplierCode string
	Quantity, Cents    int
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	b, err := bus.Open(ctx, bus.Config{TransportURL: "mem://", StoreURL: "mem://", MaxMessageSize: bus.LimitAzureQueue})
	if err != nil {
		return err
	}
	defer b.Close()

	order := Interchange{Reference: "PO-1001"}
	for range 5000 {
		order.Lines = append(order.Lines, Line{
			GTIN: fmt.Sprintf("%013d", rand.Int64N(1e13)), SupplierCode: fmt.Sprintf("%016X", rand.Uint64()),
			Quantity: 1 + rand.IntN(500), Cents: rand.IntN(100_000),
		})
	}
	var report databus.Report
	if _, err := b.Send(ctx, "orders", order, bus.WithReport(&report)); err != nil {
		return err
	}
	fmt.Fprintf(out, "Sent %d lines of 4 properties, %d KiB, through a queue that takes 64 KiB.\n", len(order.Lines), report.Size>>10)
	fmt.Fprintf(out, "Uploads: %d\n", len(report.Moved))

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	endpoint := b.Endpoint("orders", bus.EndpointConfig{})
	bus.Handle(endpoint, func(_ context.Context, m *bus.Message[Interchange]) error {
		fmt.Fprintf(out, "Received %s, identical: %v\n", m.Body.Reference, reflect.DeepEqual(m.Body, order))
		stop()
		return nil
	})
	return endpoint.Run(ctx)
}
