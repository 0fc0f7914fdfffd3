package janitor_test

import (
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	_ "github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/janitor"
)

type Footage struct{ Video databus.Blob }

// A dry run shows what will go at a later time. With no bus, a blob stays for its retention.
func ExampleSweep() {
	ctx := context.Background()
	store := memstore.New()
	claims, err := databus.New(databus.Config{Store: store})
	if err != nil {
		log.Fatal(err)
	}
	footage := Footage{databus.FromReader(strings.NewReader(strings.Repeat("frame ", 1e6)))}
	if _, err := claims.Fit(ctx, &databus.Envelope{}, footage, databus.Target{Destination: databus.Queue("films"), Limit: 1024}); err != nil {
		log.Fatal(err)
	}

	for _, days := range []int{13, 15} {
		report, err := janitor.Sweep(ctx, store, janitor.Config{DryRun: true, Now: time.Now().AddDate(0, 0, days)})
		fmt.Println("day", days, "deletes", report.Deleted.Blobs.Count, err)
	}
	// Output:
	// day 13 deletes 0 <nil>
	// day 15 deletes 1 <nil>
}

// The blob of a message that nobody has handled stays past its retention.
func ExampleSweep_waitingMessage() {
	ctx := context.Background()
	b, err := bus.Open(ctx, bus.Config{TransportURL: "mem://", StoreURL: "mem://", MaxMessageSize: bus.MinMessageSize})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()
	if _, err := b.Send(ctx, "films", Footage{databus.FromReader(strings.NewReader(strings.Repeat("frame ", 1e6)))}); err != nil {
		log.Fatal(err)
	}

	report, err := janitor.Sweep(ctx, b.Store(), janitor.Config{DryRun: true, Now: time.Now().AddDate(1, 0, 0)})
	fmt.Println("deletes", report.Deleted.Blobs.Count, "and keeps", report.Held.Count, "for", report.Holders[0].Mark, err)
	// Output: deletes 0 and keeps 1 for queue.films <nil>
}
