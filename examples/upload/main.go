// Upload is an HTTP upload service and its worker. A file of any size streams from
// the request to the store, and from there to the worker.
//
//	go run ./examples/upload serve &
//	go run ./examples/upload work -out processed &
//	curl -T big.iso localhost:8080/uploads/
//	curl -X PUT localhost:8081/pause    # and DELETE to resume
//
// Or upload first, look at the file, and send it with a later request:
//
//	token=$(curl -T big.iso localhost:8080/drafts)
//	curl -L -o copy.iso localhost:8080/drafts/$token/big.iso
//	curl -X POST localhost:8080/drafts/$token/big.iso
//
// With no settings, the queue and the store are in the current folder. For RabbitMQ
// and S3, from which downloads then come straight:
//
//	export CLAIMBUS_TRANSPORT=amqp://guest:guest@localhost CLAIMBUS_STORE=s3://bucket/uploads
package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	_ "github.com/claimbus/claimbus/blobstore/filestore" // a folder
	_ "github.com/claimbus/claimbus/blobstore/s3store"   // s3://
	"github.com/claimbus/claimbus/bus"
	_ "github.com/claimbus/claimbus/bus/rabbitmq"        // amqp://
	_ "github.com/claimbus/claimbus/bus/sqlqueue/sqlite" // sqlite://
	"github.com/claimbus/claimbus/databus"
)

const queue = "uploads"

// Upload is the message from the service to the worker.
type Upload struct {
	Name    string
	Content databus.Blob
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Args[1:])
	stop()
	if err != nil {
		slog.Error("upload failed", "error", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string) error {
	if len(args) == 0 || args[0] != "serve" && args[0] != "work" {
		return errors.New("usage: upload serve|work [flags]")
	}
	role := args[0]
	flags := flag.NewFlagSet(role, flag.ExitOnError)
	listen := flags.String("listen", "localhost:8080", "serve: the address for uploads")
	admin := flags.String("admin", map[string]string{"serve": "localhost:8081", "work": "localhost:8082"}[role],
		"the address for /ready and /pause, which must stay private")
	paused := flags.Bool("paused", false, "start paused")
	maxSize := flags.Int64("max-size", 10<<30, "serve: the largest upload, in bytes")
	out := flags.String("out", "processed", "work: the folder to write to")
	if err := flags.Parse(args[1:]); err != nil {
		return err
	}

	config := bus.Config{TransportURL: os.Getenv("CLAIMBUS_TRANSPORT"), StoreURL: os.Getenv("CLAIMBUS_STORE")}
	if config.TransportURL == "" && config.StoreURL == "" {
		config = bus.Config{TransportURL: "sqlite://upload-queue.db", StoreURL: "upload-store"}
	}
	// Open succeeds while the broker or the store is down; /ready then fails.
	b, err := bus.Open(ctx, config)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	var work pausable = b
	start := func() error { return serve(ctx, *listen, uploadHandler(b, *maxSize)) }
	if role == "work" {
		endpoint := newWorker(b, *out)
		work, start = endpoint, func() error { return endpoint.Run(ctx) }
	}
	if *paused {
		work.Pause()
	}
	group.Go(start)
	group.Go(func() error { return serve(ctx, *admin, adminHandler(b, work)) })
	return errors.Join(group.Wait(), b.Close())
}

// serve runs an HTTP server until ctx ends, then lets its requests finish.
func serve(ctx context.Context, address string, handler http.Handler) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
	defer cancel()
	return server.Shutdown(grace)
}
