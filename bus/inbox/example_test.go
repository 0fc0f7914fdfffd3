package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite"

	_ "github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/inbox"
	_ "github.com/claimbus/claimbus/bus/memqueue"
)

// A payment that arrives twice is booked once.
func Example() {
	type Payment struct{ Cents int }
	ctx := context.Background()
	b, db, closeAll := open(ctx)
	defer closeAll()
	_, err := db.ExecContext(ctx, "CREATE TABLE payments (cents INTEGER)")
	check(err)
	in, err := inbox.New(ctx, b, db, inbox.SQLite, inbox.Config{})
	check(err)

	for _, id := range []string{"payment-1", "payment-1", "payment-2"} {
		_, err := b.Send(ctx, "ledger", Payment{Cents: 500}, bus.WithID(id))
		check(err)
	}

	running, stop := context.WithCancel(ctx)
	ledger := b.Endpoint("ledger", bus.EndpointConfig{Concurrency: 1, Middleware: []bus.HandleMiddleware{in.Middleware}})
	bus.Handle(ledger, func(ctx context.Context, m *bus.Message[Payment]) error {
		if m.ID == "payment-2" {
			defer stop()
		}
		_, err := inbox.Tx(ctx).ExecContext(ctx, "INSERT INTO payments VALUES (?)", m.Body.Cents)
		return err
	})
	check(ledger.Run(running))

	var total int
	check(db.QueryRowContext(ctx, "SELECT sum(cents) FROM payments").Scan(&total))
	fmt.Println(total, "cents booked")
	// Output: 1000 cents booked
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
