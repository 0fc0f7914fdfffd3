package main

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	_ "modernc.org/sqlite"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/outbox"
	"github.com/claimbus/claimbus/codec/encrypt"
)

// The queues and the topic of a site.
const (
	orders  = "orders"  // takes commands and events
	audit   = "audit"   // takes events, and what the handlers of orders send
	billing = "billing" // has an inbox
	litter  = "litter"  // has no reader, so its blobs go after their retention
	news    = "news"
)

// Site is one installation: a broker, and a folder for all else.
type Site struct {
	Dir       string
	Broker    string
	Prefix    string // of queues and topics, so that sites can share a broker
	Encrypted bool
	// MaxUnavailable is that of the subscribers, or zero for the default.
	MaxUnavailable time.Duration
}

func (s Site) name(destination string) string { return s.Prefix + destination }
func (s Site) store() string                  { return filepath.Join(s.Dir, "store") }
func (s Site) keys() string                   { return filepath.Join(s.Dir, "keys") }
func (s Site) log() string                    { return filepath.Join(s.Dir, "log") }

// withBus runs work on a bus of its own, as a process would from start to exit.
func (s Site) withBus(work func(context.Context, *bus.Bus) error) error {
	log, err := os.OpenFile(s.log(), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	config := bus.Config{
		TransportURL:   s.Broker,
		StoreURL:       s.store(),
		MaxMessageSize: 4 << 10,
		ForeignQueues:  []string{s.name(litter)},
		Logger:         slog.New(slog.NewTextHandler(log, nil)),
	}
	if s.Encrypted {
		keys, err := encrypt.Load(s.keys())
		if err != nil {
			return err
		}
		config.Cipher = keys
	}
	ctx := context.Background()
	b, err := bus.Open(ctx, config)
	if err != nil {
		return err
	}
	err = work(ctx, b)
	return errors.Join(err, b.Close())
}

// app is a bus with the application's own database.
type app struct {
	Site
	bus    *bus.Bus
	db     *sql.DB
	outbox *outbox.Outbox
}

func (s Site) withApp(work func(context.Context, app) error) error {
	db, err := s.openDatabase()
	if err != nil {
		return err
	}
	defer db.Close()
	return s.withBus(func(ctx context.Context, b *bus.Bus) error {
		if _, err := db.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS invoices (id TEXT)"); err != nil {
			return err
		}
		box, err := outbox.New(ctx, b, db, outbox.SQLite, outbox.Config{})
		if err != nil {
			return err
		}
		return work(ctx, app{s, b, db, box})
	})
}

func (s Site) openDatabase() (*sql.DB, error) {
	return sql.Open("sqlite", filepath.Join(s.Dir, "app.db")+"?_txlock=immediate&_pragma=busy_timeout(60000)&_pragma=journal_mode(WAL)")
}
