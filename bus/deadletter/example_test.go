package deadletter_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"time"

	_ "github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/deadletter"
	_ "github.com/claimbus/claimbus/bus/memqueue"
)

type Refund struct{ Customer int }

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// busWithALetter returns a bus on which the message "refund-1" has failed for good.
func busWithALetter() *bus.Bus {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b, err := bus.Open(ctx, bus.Config{TransportURL: "mem://", StoreURL: "mem://", Logger: slog.New(slog.DiscardHandler)})
	exitOn(err)
	_, err = b.Send(ctx, "billing", Refund{Customer: 42}, bus.WithID("refund-1"))
	exitOn(err)

	ep := b.Endpoint("billing", bus.EndpointConfig{})
	bus.Handle(ep, func(_ context.Context, m *bus.Message[Refund]) error {
		stop() // Run still lets this handler finish
		return bus.Permanent(fmt.Errorf("customer %d not found", m.Body.Customer))
	})
	exitOn(ep.Run(ctx))
	return b
}

func ExampleBox_List() {
	b := busWithALetter()
	defer b.Close()

	for letter, err := range deadletter.Of(b).List(context.Background(), deadletter.Filter{Endpoint: "billing"}) {
		exitOn(err)
		fmt.Println(letter.ID, letter.Reason, letter.Error)
	}
	// Output: refund-1 permanent customer 42 not found
}

func ExampleBox_Analyze() {
	b := busWithALetter()
	defer b.Close()

	analysis, err := deadletter.Of(b).Analyze(context.Background(), deadletter.Filter{})
	exitOn(err)
	for _, group := range analysis.Groups {
		fmt.Println(group.Count, group.Type, group.Pattern)
	}
	// Output: 1 Refund customer <n> not found
}

func ExampleBox_Replay() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b := busWithALetter()
	defer b.Close()

	_, err := deadletter.Of(b).Replay(ctx, b, deadletter.Filter{Endpoint: "billing"}, deadletter.Options{})
	exitOn(err)

	mended := b.Endpoint("billing", bus.EndpointConfig{})
	bus.Handle(mended, func(_ context.Context, m *bus.Message[Refund]) error {
		fmt.Println(m.ID, "attempt", m.Attempt)
		stop()
		return nil
	})
	exitOn(mended.Run(ctx))
	// Output: refund-1 attempt 1
}

func ExampleBox_Archive() {
	b := busWithALetter()
	defer b.Close()

	filter := deadletter.Filter{IDs: []string{"refund-1"}}
	result, err := deadletter.Of(b).Archive(context.Background(), filter, 7*24*time.Hour, deadletter.Options{})
	exitOn(err)
	fmt.Println(result.Done, "archived")
	// Output: 1 archived
}

func ExampleBox_Apply() {
	b := busWithALetter()
	defer b.Close()

	rules, err := deadletter.ParseRules([]byte(`
rules:
  - name: deleted customers
    error: 'customer \d+ not found'
`))
	exitOn(err)
	result, err := deadletter.Of(b).Apply(context.Background(), rules, deadletter.Options{})
	exitOn(err)
	fmt.Printf("%+v\n", result.Rules)
	// Output: [{Name:deleted customers Archived:1}]
}
