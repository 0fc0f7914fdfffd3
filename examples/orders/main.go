// Orders runs an order flow as a saga on the inbox and the outbox. Each step
// changes its service's database and sends the next message in one transaction,
// so no crash or repeat can do a step twice, or leave an order half done.
//
//	go run ./examples/orders
package main

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite" // the services' databases

	_ "github.com/claimbus/claimbus/blobstore/filestore" // a folder as the store
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/inbox"
	"github.com/claimbus/claimbus/bus/outbox"
	_ "github.com/claimbus/claimbus/bus/sqlqueue/sqlite" // sqlite://
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "orders:", err)
		os.Exit(1)
	}
}

// service would usually be a process of its own.
type service struct {
	bus      *bus.Bus
	db       *sql.DB
	outbox   *outbox.Outbox
	endpoint *bus.Endpoint
}

func (s *service) open(ctx context.Context, dir, name, schema string) (err error) {
	s.db, err = sql.Open("sqlite", filepath.Join(dir, name+".db")+"?_txlock=immediate&_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)")
	if err != nil {
		return err
	}
	if _, err = s.db.ExecContext(ctx, schema); err != nil {
		return err
	}
	if s.outbox, err = outbox.New(ctx, s.bus, s.db, outbox.SQLite, outbox.Config{}); err != nil {
		return err
	}
	// With the outbox here, whatever a handler sends is part of its transaction.
	in, err := inbox.New(ctx, s.bus, s.db, inbox.SQLite, inbox.Config{Outbox: s.outbox})
	if err != nil {
		return err
	}
	s.endpoint = s.bus.Endpoint(name, bus.EndpointConfig{Middleware: []bus.HandleMiddleware{in.Middleware}})
	return nil
}

func run(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp("", "claimbus-orders-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	b, err := bus.Open(ctx, bus.Config{TransportURL: "sqlite://" + filepath.Join(dir, "queues.db"), StoreURL: filepath.Join(dir, "store")})
	if err != nil {
		return err
	}
	defer b.Close()

	shop, stock, bank := &service{bus: b}, &service{bus: b}, &service{bus: b}
	for _, s := range []struct {
		*service
		name, schema string
	}{
		{shop, "shop", "CREATE TABLE orders (id TEXT PRIMARY KEY, customer TEXT, lamps INTEGER, state TEXT)"},
		{stock, "stock", "CREATE TABLE shelf (lamps INTEGER); INSERT INTO shelf VALUES (10)"},
		{bank, "bank", "CREATE TABLE accounts (customer TEXT PRIMARY KEY, balance INTEGER); INSERT INTO accounts VALUES ('A', 100), ('B', 10)"},
	} {
		if err := s.open(ctx, dir, s.name, s.schema); err != nil {
			return err
		}
		defer s.db.Close()
	}
	shop.handleShop()
	stock.handleStock()
	bank.handleBank()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	for _, s := range []*service{shop, stock, bank} {
		group.Go(func() error { return s.endpoint.Run(ctx) })
		group.Go(func() error { return s.outbox.Relay(ctx) })
	}
	group.Go(func() error {
		defer stop()
		return demonstrate(ctx, out, shop, stock, bank)
	})
	return group.Wait()
}

func demonstrate(ctx context.Context, out io.Writer, shop, stock, bank *service) error {
	orders := []Order{{ID: "1", Customer: "A", Lamps: 2}, {ID: "2", Customer: "B", Lamps: 3}, {ID: "3", Customer: "A", Lamps: 50}}
	for _, o := range orders {
		if err := shop.place(ctx, o); err != nil {
			return err
		}
	}
	// A repeat, as a relay that crashed would send. The inbox drops it.
	if _, err := shop.bus.Send(ctx, "stock", Reserve{orders[0]}, bus.WithID("reserve-1")); err != nil {
		return err
	}
	for _, o := range orders {
		state := pending
		for state == pending {
			time.Sleep(20 * time.Millisecond)
			if err := shop.db.QueryRowContext(ctx, "SELECT state FROM orders WHERE id = ?", o.ID).Scan(&state); err != nil {
				return err
			}
		}
		fmt.Fprintf(out, "order %s, %d lamps for %s: %s\n", o.ID, o.Lamps, o.Customer, state)
	}
	var lamps, balance int
	if err := stock.db.QueryRowContext(ctx, "SELECT lamps FROM shelf").Scan(&lamps); err != nil {
		return err
	}
	if err := bank.db.QueryRowContext(ctx, "SELECT balance FROM accounts WHERE customer = 'A'").Scan(&balance); err != nil {
		return err
	}
	fmt.Fprintf(out, "%d of 10 lamps are left, and A has %d of 100\n", lamps, balance)
	return nil
}
