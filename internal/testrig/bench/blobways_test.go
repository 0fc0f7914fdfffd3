package bench

import (
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/databus"
)

// Scan is the message of the README's program.
type Scan struct {
	Notes string
	Image databus.Blob
}

// blobWay is one way to send a file and to read it in a handler.
type blobWay struct {
	name  string
	early bool // it is uploaded before its send
	read  func(ctx context.Context, blob databus.Blob, folder string) (sum uint64)
}

func readByOpen(ctx context.Context, blob databus.Blob, _ string) uint64 {
	return sumOf(must(blob.Open(ctx)))
}

var blobWays = []blobWay{
	{name: "Send, Open", read: readByOpen},
	{name: "Upload, Send, Open", early: true, read: readByOpen},
	{name: "Send, File", read: func(ctx context.Context, blob databus.Blob, _ string) uint64 {
		return streamSum(must(blob.File(ctx)))
	}},
	{name: "Send, SaveTo", read: func(ctx context.Context, blob databus.Blob, folder string) uint64 {
		path := filepath.Join(folder, "received.bin")
		check(blob.SaveTo(ctx, path))
		return fileSum(path)
	}},
}

// start returns a function that carries a file from its send to the end of its handler.
func (w blobWay) start(b *testing.B, transportURL, storeURL string) (carry func(path string) uint64) {
	queue, folder, sums := freshName(), b.TempDir(), make(chan uint64)
	claimbus := must(bus.Open(ctx, bus.Config{TransportURL: transportURL, StoreURL: storeURL, Logger: slog.New(slog.DiscardHandler)}))
	endpoint := claimbus.Endpoint(queue, bus.EndpointConfig{})
	bus.Handle(endpoint, func(ctx context.Context, m *bus.Message[Scan]) error {
		sums <- w.read(ctx, m.Body.Image, folder)
		return nil
	})
	var running sync.WaitGroup
	running.Go(func() { check(endpoint.Run(ctx)) })
	b.Cleanup(func() {
		check(claimbus.Close())
		running.Wait()
	})
	return func(path string) uint64 {
		image := databus.FromFile(path)
		if w.early {
			image = must(claimbus.Upload(ctx, queue, image)).Blob
		}
		must(claimbus.Send(ctx, queue, Scan{Notes: "hello", Image: image}))
		return <-sums
	}
}

// copyAndRead is the least that any way must do: one durable copy, and one read.
func copyAndRead(folder string) func(path string) uint64 {
	return func(path string) uint64 {
		from, to := must(os.Open(path)), must(os.CreateTemp(folder, "copy"))
		defer from.Close()
		must(io.Copy(to, from))
		check(to.Sync())
		check(to.Close())
		return fileSum(to.Name())
	}
}

// BenchmarkBlobs times one file at a time, in each way that a program can carry it.
func BenchmarkBlobs(b *testing.B) {
	f := newFleet(b)
	files := []string{mixedFile(b, 100), mixedFile(b, 10<<10), mixedFile(b, 2<<20), mixedFile(b, 100<<20)}
	results := newSheet("Milliseconds from send to handled, one file at a time", "Transport and store", "Way", "100 B", "10 KiB", "2 MiB", "100 MiB")
	defer results.print()
	measure := func(setup, way string, carry func(path string) uint64) {
		carry(files[2]) // connects, and writes the first marks
		cells := []string{setup, way}
		for _, path := range files {
			want := fileSum(path)
			var times samples
			for range *rounds {
				began := time.Now()
				if carry(path) != want {
					panic("a file was changed")
				}
				times = append(times, 1000*time.Since(began).Seconds())
			}
			cells = append(cells, figure(times.median()))
		}
		results.add(cells...)
	}
	measure("none", "Copy, sync, read", copyAndRead(b.TempDir()))
	for _, drivers := range [][2]string{{"SQLite", "file"}, {"RabbitMQ", "S3"}} {
		for _, way := range blobWays {
			setup := drivers[0] + ", " + drivers[1]
			b.Run(setup+"/"+way.name, func(b *testing.B) {
				measure(setup, way.name, way.start(b, f.transportURL(b, drivers[0]), f.storeURL(b, drivers[1])))
			})
		}
	}
}
