package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"sync"

	_ "modernc.org/sqlite"

	_ "github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	_ "github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/outbox"
)

// A message is sent if and only if its transaction commits.
func Example() {
	type Order struct{ ID string }
	ctx, stop := context.WithCancel(context.Background())
	b, db, closeAll := open(ctx)
	defer closeAll()
	box, err := outbox.New(ctx, b, db, outbox.SQLite, outbox.Config{})
	check(err)

	tx, err := db.BeginTx(ctx, nil)
	check(err)
	_, err = box.Send(ctx, tx, "billing", Order{ID: "rolled back"})
	check(err)
	check(tx.Rollback())

	tx, err = db.BeginTx(ctx, nil)
	check(err)
	_, err = box.Send(ctx, tx, "billing", Order{ID: "committed"})
	check(err)
	check(tx.Commit())

	// Nothing leaves the outbox unless a relay runs, here or in another process.
	var relay sync.WaitGroup
	defer relay.Wait()
	relay.Go(func() { check(box.Relay(ctx)) })

	billing := b.Endpoint("billing", bus.EndpointConfig{})
	bus.Handle(billing, func(_ context.Context, m *bus.Message[Order]) error {
		fmt.Println(m.Body.ID)
		stop()
		return nil
	})
	check(billing.Run(ctx))
	// Output: committed
}

// Code that knows only the bus sends inside the transaction too.
func ExampleOutbox_Within() {
	type Order struct{ ID string }
	ctx := context.Background()
	b, db, closeAll := open(ctx)
	defer closeAll()
	box, err := outbox.New(ctx, b, db, outbox.SQLite, outbox.Config{})
	check(err)

	tx, err := db.BeginTx(ctx, nil)
	check(err)
	inTx := box.Within(ctx, tx)
	_, err = b.Send(inTx, "billing", Order{ID: "A-7"})
	check(err)
	_, err = b.Publish(inTx, "placed", Order{ID: "A-7"})
	check(err)
	check(tx.Commit())

	backlogs, err := box.Backlogs(ctx)
	check(err)
	for _, waiting := range backlogs {
		fmt.Println(waiting.Destination, waiting.Messages)
	}
	// Output:
	// queue.billing 1
	// topic.placed 1
}

func open(ctx context.Context) (b *bus.Bus, db *sql.DB, closeAll func()) {
	dir, err := os.MkdirTemp("", "example")
	check(err)
	db, err = sql.Open("sqlite", filepath.Join(dir, "shop.db")+"?_txlock=immediate&_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)")
	check(err)
	b, err = bus.Open(ctx, bus.Config{TransportURL: "mem://", StoreURL: "mem://"})
	check(err)
	return b, db, func() { check(errors.Join(b.Close(), db.Close(), os.RemoveAll(dir))) }
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
