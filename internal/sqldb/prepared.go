package sqldb

import (
	"context"
	"database/sql"
	"sync"
)

// Prepared is a [Querier] for a fixed set of statements. On SQLite it parses each
// once, which pgx does by itself where the server allows.
type Prepared struct {
	db         *sql.DB
	mu         sync.Mutex
	statements map[string]*sql.Stmt // nil if none are to be kept
}

// Prepared returns a Querier over db. It must not be used by one who holds a
// connection of db, which may be the only one.
func (d Dialect) Prepared(db *sql.DB) *Prepared {
	p := &Prepared{db: db}
	if d == SQLite {
		p.statements = map[string]*sql.Stmt{}
	}
	return p
}

// statement returns nil for a query that is to run unprepared. That also reports
// why it could not be prepared.
func (p *Prepared) statement(ctx context.Context, query string) *sql.Stmt {
	p.mu.Lock()
	kept, keeping := p.statements[query], p.statements != nil
	p.mu.Unlock()
	if kept != nil || !keeping {
		return kept
	}
	made, err := p.db.PrepareContext(ctx, query) //nolint:sqlclosecheck // Close does
	if err != nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.statements != nil && p.statements[query] == nil {
		p.statements[query] = made
	} else {
		_ = made.Close()
	}
	return p.statements[query]
}

// ExecContext implements [Querier].
func (p *Prepared) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if s := p.statement(ctx, query); s != nil {
		return s.ExecContext(ctx, args...)
	}
	return p.db.ExecContext(ctx, query, args...)
}

// QueryContext implements [Querier].
func (p *Prepared) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if s := p.statement(ctx, query); s != nil {
		return s.QueryContext(ctx, args...)
	}
	return p.db.QueryContext(ctx, query, args...)
}

// QueryRowContext implements [Querier].
func (p *Prepared) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	if s := p.statement(ctx, query); s != nil {
		return s.QueryRowContext(ctx, args...)
	}
	return p.db.QueryRowContext(ctx, query, args...)
}

// Close frees the statements, and leaves the database open. Later queries run
// unprepared.
func (p *Prepared) Close() {
	p.mu.Lock()
	statements := p.statements
	p.statements = nil
	p.mu.Unlock()
	// A statement closes only once its running calls have ended.
	go func() {
		for _, s := range statements {
			_ = s.Close()
		}
	}()
}
