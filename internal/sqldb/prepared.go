package sqldb

import (
	"context"
	"database/sql"
	"sync"
)

// statements parses each of a fixed set of SQLite statements once.
type statements struct {
	pool *sql.DB

	mu     sync.Mutex
	ready  map[string]*sql.Stmt // nil once closed
	wanted map[string]bool
}

func newStatements(pool *sql.DB) *statements {
	return &statements{pool: pool, ready: map[string]*sql.Stmt{}, wanted: map[string]bool{}}
}

// find returns nil for a query that is to run unprepared this time. It cannot
// prepare one, because its caller may hold the pool's only connection.
func (s *statements) find(query string) *sql.Stmt {
	s.mu.Lock()
	defer s.mu.Unlock()
	statement := s.ready[query]
	if statement == nil && s.ready != nil {
		s.wanted[query] = true
	}
	return statement
}

// prepareWanted prepares what find lacked. The caller holds no connection.
func (s *statements) prepareWanted(ctx context.Context) {
	for query, ok := s.nextWanted(); ok; query, ok = s.nextWanted() {
		statement, err := s.pool.PrepareContext(ctx, query) //nolint:sqlclosecheck // close does
		if err == nil && !s.keep(query, statement) {
			_ = statement.Close()
		}
	}
}

func (s *statements) nextWanted() (query string, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for query := range s.wanted {
		delete(s.wanted, query)
		return query, true
	}
	return "", false
}

func (s *statements) keep(query string, statement *sql.Stmt) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ready == nil || s.ready[query] != nil {
		return false
	}
	s.ready[query] = statement
	return true
}

func (s *statements) close() {
	s.mu.Lock()
	ready := s.ready
	s.ready = nil
	s.mu.Unlock()
	// A statement closes only once its running calls have ended.
	go func() {
		for _, statement := range ready {
			_ = statement.Close()
		}
	}()
}

// prepared is a [Querier] that uses the statements, in tx if that is not nil.
type prepared struct {
	statements *statements
	tx         *sql.Tx
}

func (p prepared) statement(ctx context.Context, query string) *sql.Stmt {
	statement := p.statements.find(query)
	if statement == nil || p.tx == nil {
		return statement
	}
	return p.tx.StmtContext(ctx, statement)
}

func (p prepared) plain() Querier {
	if p.tx != nil {
		return p.tx
	}
	return p.statements.pool
}

func (p prepared) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	if s := p.statement(ctx, query); s != nil {
		return s.ExecContext(ctx, args...)
	}
	return p.plain().ExecContext(ctx, query, args...)
}

func (p prepared) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	if s := p.statement(ctx, query); s != nil {
		return s.QueryContext(ctx, args...)
	}
	return p.plain().QueryContext(ctx, query, args...)
}

func (p prepared) QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row {
	if s := p.statement(ctx, query); s != nil {
		return s.QueryRowContext(ctx, args...)
	}
	return p.plain().QueryRowContext(ctx, query, args...)
}
