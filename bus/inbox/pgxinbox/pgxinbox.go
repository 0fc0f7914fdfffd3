// Package pgxinbox is package inbox for programs that use pgx without
// database/sql. The two use the same table, and drop each other's repeats.
package pgxinbox

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/inbox"
	"github.com/claimbus/claimbus/bus/internal/pgxtx"
	"github.com/claimbus/claimbus/bus/outbox/pgxoutbox"
)

// Config is [inbox.Config] with pgx's types. Zero values are safe defaults.
type Config struct {
	Outbox      *pgxoutbox.Outbox
	Window      time.Duration
	Key         func(*bus.Incoming) string
	Isolation   pgx.TxIsoLevel
	TablePrefix string
}

type txKey struct{}

// New returns the inbox in pool's database for b's endpoints, and creates its
// table if that is missing. Each running handler holds one of pool's connections.
func New(ctx context.Context, b *bus.Bus, pool *pgxpool.Pool, config Config) (*inbox.Inbox, error) {
	if pool == nil {
		return nil, errors.New("inbox: the pool is nil")
	}
	settings := inbox.Config{Window: config.Window, Key: config.Key, TablePrefix: config.TablePrefix}
	if config.Outbox != nil {
		settings.Outbox = config.Outbox.SQL()
	}
	begin := func(ctx context.Context) (context.Context, inbox.AdaptedTx, error) {
		tx, err := pool.BeginTx(ctx, pgx.TxOptions{IsoLevel: config.Isolation})
		if err != nil {
			return nil, nil, err
		}
		return context.WithValue(ctx, txKey{}, tx), pgxtx.New(ctx, tx), nil
	}
	db := stdlib.OpenDBFromPool(pool) // which keeps no connection of its own
	in, err := inbox.NewAdapted(ctx, b, db, inbox.Postgres, settings, begin)
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return in, nil
}

// Tx returns the transaction of the handler whose context this is, or nil if its
// endpoint has no inbox from this package. The inbox commits it if the handler
// returns nil, and rolls it back otherwise.
func Tx(ctx context.Context) pgx.Tx {
	tx, _ := ctx.Value(txKey{}).(pgx.Tx)
	return tx
}
