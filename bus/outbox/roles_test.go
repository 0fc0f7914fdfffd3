package outbox_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/inbox"
	st "github.com/claimbus/claimbus/bus/internal/staging/stagingtest"
	"github.com/claimbus/claimbus/bus/outbox"
	"github.com/claimbus/claimbus/bus/outbox/spool"
	_ "github.com/claimbus/claimbus/bus/rabbitmq"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// The test binary is also each process that the proofs kill.

const roleVariable = "CLAIMBUS_TEST_ROLE"

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		fmt.Println("ended:", play(context.Background(), role))
		os.Exit(1)
	}
	m.Run()
}

// world is where the processes meet. The data is a database's URL, or a spool's path.
type world struct{ broker, store, data string }

func (w world) start(t *testing.T, role string) *testsvc.Process {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), roleVariable+"="+role, "BROKER="+w.broker, "STORE="+w.store, "DATA="+w.data)
	return testsvc.Start(t, cmd)
}

func play(ctx context.Context, role string) error {
	config := bus.Config{TransportURL: os.Getenv("BROKER"), StoreURL: os.Getenv("STORE"), MaxMessageSize: bus.LimitAzureQueue}
	if role == "spooler" {
		config.Spool = spool.New(os.Getenv("DATA"), spool.Config{})
	}
	b, err := bus.Open(ctx, config)
	if err != nil {
		return err
	}
	if role == "spooler" {
		return sendForEver(ctx, b)
	}
	db, err := sql.Open("pgx", os.Getenv("DATA"))
	if err != nil {
		return err
	}
	db.SetMaxIdleConns(16)
	box, err := outbox.New(ctx, b, db, outbox.Postgres, outbox.Config{Lease: 2 * time.Second, Poll: 20 * time.Millisecond})
	switch {
	case err != nil:
		return err
	case role == "producer":
		return produce(ctx, db, box)
	case role == "relay":
		return box.Relay(ctx)
	}
	return consume(ctx, b, db, box)
}

// Placed names one try at an order. A try that is rolled back or killed takes
// its token with it.
type Placed struct {
	Token string
	Order st.Order
}

// Billed is what the consumer of Placed sends.
type Billed struct{ Token string }

// produce places orders while there are fewer than the quota.
func produce(ctx context.Context, db *sql.DB, box *outbox.Outbox) error {
	for {
		var next, quota int
		if err := db.QueryRow("SELECT (SELECT coalesce(max(n), 0) + 1 FROM orders), n FROM quota").Scan(&next, &quota); err != nil {
			return err
		}
		if next > quota {
			time.Sleep(5 * time.Millisecond)
		} else if err := place(ctx, db, box, next); err != nil {
			return err
		}
	}
}

func place(ctx context.Context, db *sql.DB, box *outbox.Outbox, n int) error {
	tx, err := db.Begin()
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	m := Placed{Token: rand.Text(), Order: st.Order{N: n}}
	if n%50 == 0 {
		m.Order = st.Large(n)
	}
	// The last commit of a producer that was killed may still land.
	result, err := tx.Exec("INSERT INTO orders VALUES ($1, $2) ON CONFLICT DO NOTHING", n, m.Token)
	if err != nil {
		return err
	}
	if _, err := box.Send(ctx, tx, "billing", m); err != nil {
		return err
	}
	if inserted, _ := result.RowsAffected(); inserted == 0 || mathrand.N(10) == 0 {
		fmt.Println("rolled back")
		return nil
	}
	return tx.Commit()
}

// consume bills each order, and ships it in a second step.
func consume(ctx context.Context, b *bus.Bus, db *sql.DB, box *outbox.Outbox) error {
	in, err := inbox.New(ctx, b, db, inbox.Postgres, inbox.Config{Outbox: box})
	if err != nil {
		return err
	}
	reportRepeats := func(next bus.HandleFunc) bus.HandleFunc {
		return func(ctx context.Context, m *bus.Incoming) error {
			ran := false
			err := in.Middleware(func(ctx context.Context, m *bus.Incoming) error {
				ran = true
				return next(ctx, m)
			})(ctx, m)
			if err == nil && !ran {
				fmt.Println("dropped a repeat")
			}
			return err
		}
	}
	record := func(ctx context.Context, step, token string) error {
		_, err := inbox.Tx(ctx).ExecContext(ctx, "INSERT INTO effects VALUES ($1, $2)", step, token)
		return err
	}
	config := bus.EndpointConfig{Concurrency: 4, Middleware: []bus.HandleMiddleware{reportRepeats}}
	billing, shipping := b.Endpoint("billing", config), b.Endpoint("shipping", config)
	bus.Handle(billing, func(ctx context.Context, m *bus.Message[Placed]) error {
		// A new ID each time, so that only the outbox can prevent a second shipment.
		_, err := b.Send(ctx, "shipping", Billed{m.Body.Token}, bus.WithID(rand.Text()))
		return errors.Join(err, record(ctx, "billed", m.Body.Token))
	})
	bus.Handle(shipping, func(ctx context.Context, m *bus.Message[Billed]) error { return record(ctx, "shipped", m.Body.Token) })
	ended := make(chan error)
	go func() { ended <- billing.Run(ctx) }()
	go func() { ended <- shipping.Run(ctx) }()
	return <-ended
}

// sendForEver prints the ID of each send that succeeds, and ends if one fails.
func sendForEver(ctx context.Context, b *bus.Bus) error {
	failed := make(chan error)
	for range 8 {
		go func() {
			for n := 1; ; n++ {
				order := st.Order{N: n}
				if n%100 == 0 {
					order = st.Large(n)
				}
				request, cancel := context.WithTimeout(ctx, 20*time.Second)
				id, err := b.Send(request, "spooled", order)
				if cancel(); err != nil {
					failed <- err
					return
				}
				fmt.Println("sent", id)
				time.Sleep(10 * time.Millisecond)
			}
		}()
	}
	return <-failed
}
