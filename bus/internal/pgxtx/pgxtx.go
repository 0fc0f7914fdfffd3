// Package pgxtx gives a pgx transaction the methods and errors of a *sql.Tx, so
// that the outbox and the inbox need no second set of statements.
package pgxtx

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/claimbus/claimbus/internal/sqldb"
)

const rollbackTimeout = 10 * time.Second

// Tx is a transaction.
type Tx struct {
	ctx context.Context // of the commit
	// mu lets goroutines send side by side. A pgx transaction is for one at a time.
	mu sync.Mutex
	tx pgx.Tx
}

// New adapts tx.
func New(ctx context.Context, tx pgx.Tx) *Tx { return &Tx{ctx: ctx, tx: tx} }

// ExecContext is [sql.Tx.ExecContext].
func (t *Tx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	tag, err := t.tx.Exec(ctx, query, args...)
	return driver.RowsAffected(tag.RowsAffected()), translate(err)
}

// Commit is [sql.Tx.Commit].
func (t *Tx) Commit() error { return translate(t.tx.Commit(t.ctx)) }

// Rollback is [sql.Tx.Rollback]. It works after the context has ended.
func (t *Tx) Rollback() error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), rollbackTimeout)
	defer cancel()
	return translate(t.tx.Rollback(ctx))
}

func translate(err error) error {
	switch {
	case errors.Is(err, pgx.ErrTxClosed):
		return fmt.Errorf("%w: %w", sql.ErrTxDone, err)
	case err != nil && strings.Contains(err.Error(), "conn busy"): // pgx exports no error for it
		return sqldb.ErrRowsOpen
	}
	return err
}
