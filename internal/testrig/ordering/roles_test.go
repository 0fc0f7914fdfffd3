package ordering

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	_ "github.com/claimbus/claimbus/blobstore/filestore"
	"github.com/claimbus/claimbus/bus"
	_ "github.com/claimbus/claimbus/bus/nats"
	"github.com/claimbus/claimbus/bus/outbox/pgxoutbox"
	_ "github.com/claimbus/claimbus/bus/rabbitmq"
	_ "github.com/claimbus/claimbus/bus/sqlqueue/postgres"
)

// The test binary is also each process that a round kills.

const roleVariable, worldVariable = "CLAIMBUS_TEST_ROLE", "CLAIMBUS_TEST_WORLD"

func TestMain(m *testing.M) {
	role := os.Getenv(roleVariable)
	if role == "" {
		m.Run()
		return
	}
	var w world
	err := json.Unmarshal([]byte(os.Getenv(worldVariable)), &w)
	if err == nil {
		err = w.play(context.Background(), role)
	}
	fmt.Println("ended:", err)
	os.Exit(1)
}

// world is where the processes meet.
type world struct {
	Broker, Database, Queue, Dir string
	Groups                       int
}

func (w world) journal() string { return filepath.Join(w.Dir, "journal") }

// event N is number N/Groups of group N%Groups.
type event struct {
	N       int
	Padding []byte
}

func sizeOf(n int) int {
	switch {
	case n%211 == 0:
		return 100 << 10 // a blob
	case n%13 == 0:
		return 4 << 10
	}
	return 100
}

// failsOnce picks one message in twenty, of any group.
func failsOnce(n int) bool { return rand.New(rand.NewPCG(uint64(n), 1)).IntN(20) == 0 }

func (w world) play(ctx context.Context, role string) error {
	b, err := bus.Open(ctx, bus.Config{TransportURL: w.Broker, StoreURL: filepath.Join(w.Dir, "store"), MaxMessageSize: bus.LimitAzureQueue})
	if err != nil {
		return err
	}
	if role == "consumer" {
		return w.consume(ctx, b)
	}
	pool, err := pgxpool.New(ctx, w.Database)
	if err != nil {
		return err
	}
	box, err := pgxoutbox.New(ctx, b, pool, pgxoutbox.Config{Lease: 2 * time.Second, Poll: 20 * time.Millisecond})
	if err != nil {
		return err
	}
	if role == "relay" {
		return box.Relay(ctx)
	}
	for {
		if err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return w.produce(ctx, box, tx) }); err != nil {
			return err
		}
	}
}

// produce sends the next few events, as far as the round allows.
func (w world) produce(ctx context.Context, box *pgxoutbox.Outbox, tx pgx.Tx) error {
	var next, allowed int
	if err := tx.QueryRow(ctx, "SELECT sent, (SELECT n FROM allowed) FROM progress FOR UPDATE").Scan(&next, &allowed); err != nil {
		return err
	}
	if next == allowed {
		time.Sleep(20 * time.Millisecond)
		return nil
	}
	end := min(next+100, allowed)
	for n := next; n < end; n++ {
		e := event{N: n, Padding: make([]byte, sizeOf(n))}
		_, _ = rand.NewChaCha8([32]byte{}).Read(e.Padding)
		if _, err := box.Send(ctx, tx, w.Queue, e, bus.WithGroup(fmt.Sprint(n%w.Groups))); err != nil {
			return err
		}
	}
	_, err := tx.Exec(ctx, "UPDATE progress SET sent = $1", end)
	return err
}

func (w world) consume(ctx context.Context, b *bus.Bus) error {
	journal, err := os.OpenFile(w.journal(), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	ep := b.Endpoint(w.Queue, bus.EndpointConfig{Ordered: true, Concurrency: 16, Backoff: []time.Duration{10 * time.Millisecond}})
	bus.Handle(ep, func(_ context.Context, m *bus.Message[event]) error {
		n := m.Body.N
		if len(m.Body.Padding) != sizeOf(n) {
			return bus.Permanent(errors.New("the event has changed")) // and so is lost
		}
		if failsOnce(n) {
			// Only the first try, in any process, can make the folder.
			if os.Mkdir(filepath.Join(w.Dir, "failed", fmt.Sprint(n)), 0o700) == nil {
				return errors.New("not yet")
			}
		}
		// A line of this length never spans two pages, so a kill cannot tear it.
		_, err := fmt.Fprintf(journal, "%07d\n", n)
		return err
	})
	return ep.Run(ctx)
}
