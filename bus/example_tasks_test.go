package bus_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/databus"
)

// Parcel is the examples' message.
type Parcel struct{ Label string }

// openInMemory opens a quiet bus that needs no server.
func openInMemory(config bus.Config) *bus.Bus {
	config.TransportURL = "mem://"
	config.StoreURL = "mem://"
	config.Logger = slog.New(slog.DiscardHandler)
	b, err := bus.Open(context.Background(), config)
	exitOn(err)
	return b
}

func exitOn(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A message that is too large for the broker is made to fit.
func ExampleBus_Send() {
	b := openInMemory(bus.Config{MaxMessageSize: bus.LimitAzureQueue})
	defer b.Close()

	var report databus.Report
	parcel := Parcel{Label: strings.Repeat("fragile ", 10_000)}
	id, err := b.Send(context.Background(), "depot", parcel, bus.WithID("parcel-1"), bus.WithReport(&report))
	exitOn(err)
	fmt.Println(id, "compressed:", report.Compressed)
	// Output: parcel-1 compressed: true
}

// An endpoint that has been declared gets the events from before it runs.
func ExampleBus_Publish() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b := openInMemory(bus.Config{})
	defer b.Close()

	ep := b.Endpoint("billing", bus.EndpointConfig{Topics: []string{"shipped"}})
	bus.Handle(ep, func(_ context.Context, m *bus.Message[Parcel]) error {
		fmt.Println(m.Body.Label, "on", m.Topic)
		stop()
		return nil
	})
	exitOn(ep.Declare(ctx))
	_, err := b.Publish(ctx, "shipped", Parcel{Label: "books"})
	exitOn(err)
	exitOn(ep.Run(ctx))
	// Output: books on shipped
}

// A handler's error retries the message.
func ExampleHandle() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b := openInMemory(bus.Config{})
	defer b.Close()
	_, err := b.Send(ctx, "depot", Parcel{Label: "books"})
	exitOn(err)

	ep := b.Endpoint("depot", bus.EndpointConfig{Backoff: []time.Duration{time.Millisecond}})
	bus.Handle(ep, func(_ context.Context, m *bus.Message[Parcel]) error {
		fmt.Println("attempt", m.Attempt)
		if m.Attempt == 1 {
			return errors.New("nobody is home")
		}
		stop()
		return nil
	})
	exitOn(ep.Run(ctx))
	// Output:
	// attempt 1
	// attempt 2
}

func ExampleHandleRaw() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b := openInMemory(bus.Config{})
	defer b.Close()
	_, err := b.Send(ctx, "audit", Parcel{Label: "books"}, bus.WithHeader("tenant", "acme"))
	exitOn(err)

	ep := b.Endpoint("audit", bus.EndpointConfig{})
	bus.HandleRaw(ep, func(_ context.Context, m *bus.Message[[]byte]) error {
		fmt.Println(m.Type, m.Headers["tenant"], string(m.Body))
		stop()
		return nil
	})
	exitOn(ep.Run(ctx))
	// Output: Parcel acme {"Label":"books"}
}

// A renamed type still takes the messages that have its old name.
func ExampleAlias() {
	type Shipment struct{ Label string }
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b := openInMemory(bus.Config{})
	defer b.Close()
	_, err := b.Send(ctx, "depot", Parcel{Label: "books"})
	exitOn(err)

	ep := b.Endpoint("depot", bus.EndpointConfig{})
	bus.Handle(ep, func(_ context.Context, m *bus.Message[Shipment]) error {
		fmt.Printf("%+v, sent as %s\n", m.Body, m.Type)
		stop()
		return nil
	}, bus.Alias("Parcel"))
	exitOn(ep.Run(ctx))
	// Output: {Label:books}, sent as Parcel
}

// A process that cannot go on leaves the message to another.
func ExampleHandBack() {
	ctx := context.Background()
	b := openInMemory(bus.Config{})
	defer b.Close()
	_, err := b.Send(ctx, "depot", Parcel{Label: "books"})
	exitOn(err)

	errDiskFull := errors.New("the disk is full")
	ep := b.Endpoint("depot", bus.EndpointConfig{})
	bus.Handle(ep, func(context.Context, *bus.Message[Parcel]) error {
		return bus.HandBack(errDiskFull)
	})
	fmt.Println(errors.Is(ep.Run(ctx), errDiskFull))
	// Output: true
}

func ExampleSendMiddleware() {
	logged := func(next bus.SendFunc) bus.SendFunc {
		return func(ctx context.Context, m *bus.Outgoing) error {
			err := next(ctx, m)
			fmt.Println(m.Type, "to", m.To.Name, "gave", err)
			return err
		}
	}
	b := openInMemory(bus.Config{SendMiddleware: []bus.SendMiddleware{logged}})
	defer b.Close()

	_, err := b.Send(context.Background(), "depot", Parcel{})
	exitOn(err)
	// Output: Parcel to depot gave <nil>
}

func ExampleBus_Pause() {
	b := openInMemory(bus.Config{})
	defer b.Close()

	b.Pause()
	_, err := b.Send(context.Background(), "depot", Parcel{})
	fmt.Println(errors.Is(err, bus.ErrPaused))
	b.Resume()
	_, err = b.Send(context.Background(), "depot", Parcel{})
	fmt.Println(err)
	// Output:
	// true
	// <nil>
}

func ExampleBus_Health() {
	b := openInMemory(bus.Config{})
	fmt.Println(b.Health(context.Background()))

	exitOn(b.Close())
	fmt.Println(errors.Is(b.Health(context.Background()), bus.ErrClosed))
	// Output:
	// <nil>
	// true
}
