// Quickstart sends files through a queue that takes 64 KiB, and checks that they
// come back identical. The queue is SQLite and the store is a folder, so there
// is nothing to install.
//
//	go run ./examples/quickstart [FILE...]
package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"

	"github.com/dustin/go-humanize"

	_ "github.com/claimbus/claimbus/blobstore/filestore" // a folder as the store
	"github.com/claimbus/claimbus/bus"
	_ "github.com/claimbus/claimbus/bus/sqlqueue/sqlite" // sqlite://
	"github.com/claimbus/claimbus/databus"
)

// Document is the message. Its content is in one of two properties.
type Document struct {
	Name   string
	Bytes  []byte       // an ordinary property is compressed or moved when it has to be
	Stream databus.Blob // a Blob is streamed, so it can be larger than memory
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout, os.Args[1:])
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "quickstart:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, paths []string) (err error) {
	if len(paths) == 0 {
		if paths, err = sampleFiles(ctx); err != nil {
			return err
		}
	}
	dir, err := os.MkdirTemp("", "claimbus-quickstart-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	b, err := bus.Open(ctx, bus.Config{
		TransportURL:   "sqlite://" + filepath.Join(dir, "queue.db"),
		StoreURL:       filepath.Join(dir, "store"),
		MaxMessageSize: bus.LimitAzureQueue,
	})
	if err != nil {
		return err
	}
	defer b.Close()

	// The receiver, which would usually be another process.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	arrived := make(chan []byte, 1)
	endpoint := b.Endpoint("documents", bus.EndpointConfig{})
	bus.Handle(endpoint, func(ctx context.Context, m *bus.Message[Document]) error {
		sum, err := m.Body.checksum(ctx)
		if err == nil {
			arrived <- sum
		}
		return err // nil acknowledges the message, and an error retries it
	})
	go func() { cancel(endpoint.Run(ctx)) }()

	// The sender.
	fmt.Fprintf(out, "The queue takes messages of up to %s.\n\n", size(bus.LimitAzureQueue))
	for _, path := range paths {
		document, err := load(path)
		if err != nil {
			return err
		}
		var report databus.Report
		if _, err := b.Send(ctx, "documents", document, bus.WithReport(&report)); err != nil {
			return err
		}
		sent, err := document.checksum(ctx)
		if err != nil {
			return err
		}
		select {
		case received := <-arrived:
			if !bytes.Equal(received, sent) {
				return fmt.Errorf("%q came back different", path)
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		fmt.Fprintf(out, "%q, %s\n  %s\n  came back identical (SHA-256 %x…)\n",
			document.Name, size(int64(len(document.Bytes))+document.Stream.Size()), describe(report), sent[:6])
	}
	return b.Close()
}

func load(path string) (d Document, err error) {
	d.Name = filepath.Base(path)
	switch stream := databus.FromFile(path); {
	case stream.Size() < 0:
		err = fmt.Errorf("%q is missing, or is not a file", path)
	case stream.Size() > 1<<20:
		d.Stream = stream
	default:
		d.Bytes, err = os.ReadFile(path)
	}
	return d, err
}

func (d Document) checksum(ctx context.Context) ([]byte, error) {
	r, err := d.Stream.Open(ctx) // an absent Blob reads as empty
	if err != nil {
		return nil, err
	}
	defer r.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, io.MultiReader(bytes.NewReader(d.Bytes), r))
	return hash.Sum(nil), err
}

func describe(report databus.Report) string {
	switch {
	case len(report.Moved) > 0 && report.Moved[0].Encoding != "":
		return "moved to the store, compressed; the message carries a claim"
	case len(report.Moved) > 0:
		return "moved to the store as it is; the message carries a claim"
	case report.Compressed:
		return "compressed to fit in the message"
	}
	return "plain: it fits in the message"
}

func size(n int64) string { return humanize.IBytes(uint64(n)) }

// sampleFiles picks files of the Go installation that take each of the ways.
func sampleFiles(ctx context.Context) ([]string, error) {
	output, err := exec.CommandContext(ctx, "go", "env", "GOROOT").Output()
	if err != nil {
		return nil, fmt.Errorf("cannot find Go's own files, so name some to send: %w", err)
	}
	root := strings.TrimSpace(string(output))
	return []string{
		filepath.Join(root, "src", "errors", "errors.go"),
		filepath.Join(root, "src", "net", "http", "server.go"),
		filepath.Join(root, "src", "time", "tzdata", "zzipdata.go"),
	}, nil
}
