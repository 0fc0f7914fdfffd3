package pgxoutbox_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	_ "github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	_ "github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/outbox/pgxoutbox"
)

// A message is sent if and only if its transaction commits. This needs
// PostgreSQL at DATABASE_URL.
func Example() {
	type Order struct{ ID string }
	ctx, stop := context.WithCancel(context.Background())
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	check(err)
	defer pool.Close()
	b, err := bus.Open(ctx, bus.Config{TransportURL: "mem://", StoreURL: "mem://"})
	check(err)
	defer b.Close()
	box, err := pgxoutbox.New(ctx, b, pool, pgxoutbox.Config{})
	check(err)

	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		_, err := box.Send(ctx, tx, "billing", Order{ID: "A-7"}, bus.WithGroup("customer-1"))
		return err
	}))

	go func() { check(box.Relay(ctx)) }()
	billing := b.Endpoint("billing", bus.EndpointConfig{Ordered: true})
	bus.Handle(billing, func(_ context.Context, m *bus.Message[Order]) error {
		log.Println(m.Body.ID)
		stop()
		return nil
	})
	check(billing.Run(ctx))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
