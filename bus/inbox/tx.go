package inbox

import (
	"context"
	"database/sql"
	"sync"

	"github.com/claimbus/claimbus/bus/outbox"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// AdaptedTx is another library's transaction, with these methods of a *sql.Tx.
// The inbox always ends with Rollback, also after Commit.
type AdaptedTx interface {
	outbox.AdaptedTx
	Commit() error
	Rollback() error
}

// Begin starts a handler's transaction, and returns a context in which the
// handler finds it. Its commit must be durable: the message is acknowledged next.
type Begin func(ctx context.Context) (context.Context, AdaptedTx, error)

func (in *Inbox) beginSQL(ctx context.Context) (context.Context, AdaptedTx, error) {
	options := &sql.TxOptions{Isolation: in.config.Isolation}
	if in.db.Dialect == sqldb.Postgres {
		tx, err := in.db.Pool.BeginTx(ctx, options)
		return context.WithValue(ctx, txKey{}, tx), tx, err
	}
	conn, err := in.db.Pool.Conn(ctx)
	if err != nil {
		return nil, nil, err
	}
	restore, err := sqldb.SyncCommits(ctx, conn)
	if err != nil {
		_ = conn.Close()
		return nil, nil, err
	}
	release := sync.OnceFunc(func() {
		restore()
		_ = conn.Close()
	})
	tx, err := conn.BeginTx(ctx, options)
	if err != nil {
		release()
		return nil, nil, err
	}
	return context.WithValue(ctx, txKey{}, tx), syncedTx{tx, release}, nil
}

// syncedTx has a SQLite connection to itself, until Rollback.
type syncedTx struct {
	*sql.Tx
	release func()
}

func (tx syncedTx) Rollback() error {
	defer tx.release()
	return tx.Tx.Rollback()
}
