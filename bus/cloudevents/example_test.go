package cloudevents_test

import (
	"context"
	"fmt"
	"log"

	_ "github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/cloudevents"
	"github.com/claimbus/claimbus/bus/internal/foreign/foreigntest"
	_ "github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/transport"
)

// A handler takes an event's data, under the event's type.
func Example() {
	type Shipped struct{ Parcel string }
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b, err := bus.Open(ctx, bus.Config{TransportURL: "mem://", StoreURL: "mem://", Resolvers: []transport.Resolver{cloudevents.Resolver{}}})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	// This stands in for the producer.
	foreigntest.Produce(ctx, b, "parcels", `{
		"specversion": "1.0", "source": "/warehouse", "id": "41", "type": "com.example.shipped",
		"subject": "A-7", "data": {"parcel": "P-1"}
	}`)

	ep := b.Endpoint("parcels", bus.EndpointConfig{})
	bus.Handle(ep, func(_ context.Context, m *bus.Message[Shipped]) error {
		defer stop()
		fmt.Println(m.ID, m.Headers["ce-subject"], m.Body.Parcel)
		return nil
	}, bus.Alias("com.example.shipped"))
	if err := ep.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: /warehouse#41 A-7 P-1
}
