package masstransit_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/internal/foreign/foreigntest"
	"github.com/claimbus/claimbus/bus/masstransit"
	_ "github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/transport"
)

// A handler takes the message out of its envelope, with its MessageData filled in.
func Example() {
	type Invoice struct {
		Issued time.Time
		Total  float64
		Terms  string // MessageData<string>
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	bucket := memstore.New() // in production, from blobstore.Open(ctx, "s3://BUCKET")
	b, err := bus.Open(ctx, bus.Config{TransportURL: "mem://", StoreURL: "mem://", Resolvers: []transport.Resolver{masstransit.Resolver{Bucket: bucket}}})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	// This stands in for MassTransit.
	if err := bucket.PutBytes(ctx, "ybndrfg8ejkmcpqxot1uwisza3", []byte("30 days net")); err != nil {
		log.Fatal(err)
	}
	foreigntest.Produce(ctx, b, "invoices", `{
		"messageType": ["urn:message:Billing:Invoice"],
		"message": {"issued": "2020-03-04T05:06:07", "total": "12.50", "terms": {"data-ref": "urn:file:ybndrfg8ejkmcpqxot1uwisza3"}}
	}`)

	ep := b.Endpoint("invoices", bus.EndpointConfig{})
	bus.Handle(ep, func(_ context.Context, m *bus.Message[Invoice]) error {
		defer stop()
		fmt.Println(m.Body.Issued, m.Body.Total, m.Body.Terms)
		return nil
	})
	if err := ep.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: 2020-03-04 05:06:07 +0000 UTC 12.5 30 days net
}
