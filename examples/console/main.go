// Console serves the web console for a small shop that is having a bad day. The
// broker and the store are in memory, so there is nothing to set up.
//
//	go run ./examples/console
package main

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"time"

	_ "github.com/claimbus/claimbus/blobstore/memstore" // mem://
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/console"
	_ "github.com/claimbus/claimbus/bus/memqueue" // mem://
	"github.com/claimbus/claimbus/bus/ops"
	"golang.org/x/sync/errgroup"
)

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: console\n\nServes the web console for a made-up shop, all in memory, and prints its address.")
	}
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	b, err := bus.Open(ctx, bus.Config{
		TransportURL: "mem://", StoreURL: "mem://", MaxMessageSize: bus.LimitServiceBus,
		Logger: slog.New(slog.DiscardHandler), // the failures are on purpose
	})
	if err != nil {
		return err
	}
	defer b.Close()
	if err := inventHistory(ctx, ops.Of(b)); err != nil {
		return err
	}

	token := rand.Text()
	c, err := console.New(console.Config{
		Bus:       b,
		Authorize: console.TokenLogin(token, console.User{Name: "demo", CanChange: true, CanSeePayloads: true}),
		Monitor:   ops.MonitorConfig{Every: 2 * time.Second, UsageEvery: 5 * time.Second},
	})
	if err != nil {
		return err
	}
	defer c.Close()
	mux := http.NewServeMux()
	mux.Handle("/claimbus/", c)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "Open http://%s/claimbus/?token=%s\n", listener.Addr(), token)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}

	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, func() { _ = server.Close() })
	group.Go(func() error { return server.Serve(listener) })
	group.Go(func() error { return runShop(ctx, b) })
	return group.Wait()
}
