package databus_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/databus"
)

// A DataBus works with any broker client: carry the envelope's fields to the
// other side, and restore it there.
func Example() {
	type Report struct {
		Title string
		Scan  databus.Blob
	}
	ctx := context.Background()
	claims, err := databus.New(databus.Config{Store: memstore.New()})
	if err != nil {
		log.Fatal(err)
	}

	var envelope databus.Envelope
	sent := Report{Title: "Q1", Scan: databus.FromReader(strings.NewReader(strings.Repeat("page ", 1e6)))}
	fitted, err := claims.Fit(ctx, &envelope, sent, databus.Target{Destination: databus.Queue("reports"), Limit: 64 << 10})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("moved", fitted.Moved[0].Path)

	var received Report
	if err := claims.Restore(ctx, &envelope, &received); err != nil {
		log.Fatal(err)
	}
	fmt.Println(received.Title, received.Scan.Size())
	// Output:
	// moved /Scan
	// Q1 5000000
}
