// Pubsub publishes large events to three subscribers. Each event is stored once,
// however many read it. A subscriber gets every event from the moment that it is
// declared, even if it starts much later, and none from before.
//
//	go run ./examples/pubsub
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"os"

	_ "github.com/claimbus/claimbus/blobstore/memstore" // mem://
	"github.com/claimbus/claimbus/bus"
	_ "github.com/claimbus/claimbus/bus/memqueue" // mem://
	"github.com/claimbus/claimbus/databus"
)

const topic = "scanned"

// Scanned is the event.
type Scanned struct {
	Name  string
	Image databus.Blob
}

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	b, err := bus.Open(ctx, bus.Config{TransportURL: "mem://", StoreURL: "mem://", MaxMessageSize: bus.LimitServiceBus})
	if err != nil {
		return err
	}
	defer b.Close()

	// Each subscriber has a queue of its own, and would usually be its own process.
	declare := func(queue string) error {
		fmt.Fprintln(out, queue, "subscribes")
		return subscriber(b, queue).Declare(ctx)
	}
	publish := func(name string) error {
		fmt.Fprintln(out, "publishing", name)
		_, err := b.Publish(ctx, topic, Scanned{Name: name, Image: databus.FromReader(io.LimitReader(rand.Reader, 2<<20))})
		return err
	}
	for _, step := range []func() error{
		func() error { return declare("thumbnails") },
		func() error { return declare("archive") },
		func() error { return publish("first") },
		func() error { return consume(ctx, out, subscriber(b, "thumbnails"), 1) },
		func() error { return declare("search") },
		func() error { return publish("second") },
		func() error { return consume(ctx, out, subscriber(b, "thumbnails"), 1) },
		func() error { return consume(ctx, out, subscriber(b, "search"), 1) },
		// Acknowledging deletes no blob, so the late subscriber still finds both.
		func() error { return consume(ctx, out, subscriber(b, "archive"), 2) },
	} {
		if err := step(); err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "%d MiB went to the store\n", b.Stats().BytesMoved>>20)
	return nil
}

func subscriber(b *bus.Bus, queue string) *bus.Endpoint {
	return b.Endpoint(queue, bus.EndpointConfig{Topics: []string{topic}, Concurrency: 1})
}

// consume runs an endpoint until it has handled count events.
func consume(ctx context.Context, out io.Writer, endpoint *bus.Endpoint, count int) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	bus.Handle(endpoint, func(ctx context.Context, m *bus.Message[Scanned]) error {
		image, err := m.Body.Image.Open(ctx) // closed when the handler returns
		if err != nil {
			return err
		}
		size, err := io.Copy(io.Discard, image)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "  %s read %s, %d MiB\n", endpoint.Stats().Queue, m.Body.Name, size>>20)
		if count--; count == 0 {
			stop()
		}
		return nil
	})
	return endpoint.Run(ctx)
}
