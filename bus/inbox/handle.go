package inbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/internal/staging"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// Middleware is a [bus.HandleMiddleware], for [bus.EndpointConfig.Middleware].
// While the database is down, messages wait and use up no attempt.
func (in *Inbox) Middleware(next bus.HandleFunc) bus.HandleFunc {
	return func(ctx context.Context, m *bus.Incoming) error {
		if in.turn != nil {
			select {
			case in.turn <- struct{}{}:
				defer func() { <-in.turn }()
			case <-ctx.Done():
				return unavailable(ctx, "waiting for other handlers", ctx.Err())
			}
		}
		err := in.handle(ctx, m, next)
		if err == nil {
			in.cleanIfDue(ctx)
		}
		return err
	}
}

func (in *Inbox) begin(ctx context.Context) (*sql.Tx, error) {
	return in.db.BeginTx(ctx, &sql.TxOptions{Isolation: in.config.Isolation})
}

func (in *Inbox) handle(ctx context.Context, m *bus.Incoming, next bus.HandleFunc) error {
	// A queue has one name here, however its endpoint wrote it.
	route, err := in.bus.Transport().Route(transport.Address{Name: m.Queue})
	if err != nil {
		return err
	}
	if in.turn != nil && in.config.Outbox == nil && in.refusal == nil {
		if in.refusal, err = in.newRefusal(ctx); err != nil {
			return unavailable(ctx, "reading the schema", err)
		}
	}
	tx, err := in.begin(ctx)
	if err != nil {
		return unavailable(ctx, "starting a transaction", err)
	}
	defer func() { _ = tx.Rollback() }()

	// First, so that a concurrent duplicate waits here to see how this one ends.
	first, err := in.table.record(ctx, tx, route.Name, m.ID, in.config.Window)
	if err != nil {
		return unavailable(ctx, "recording the message", err)
	}
	if !first {
		in.dropped.Add(1)
		return nil
	}
	if err := next(in.within(ctx, tx), m); err != nil {
		return blame(ctx, tx, err)
	}
	if err := tx.Commit(); errors.Is(err, sql.ErrTxDone) && ctx.Err() == nil {
		return errors.New("inbox: the handler ended its transaction, and must leave that to the inbox")
	} else if err != nil {
		// If it did commit, the retry is dropped.
		return fmt.Errorf("inbox: committing: %w", sqldb.Classify(ctx, err))
	}
	return nil
}

// within returns the handler's context.
func (in *Inbox) within(ctx context.Context, tx *sql.Tx) context.Context {
	ctx = context.WithValue(ctx, txKey{}, tx)
	switch {
	case in.config.Outbox != nil:
		return in.config.Outbox.Within(ctx, tx)
	case in.refusal != nil && in.refusal.err != nil:
		return in.bus.Via(ctx, in.refusal)
	}
	return ctx
}

// unavailable reports a failure before the handler ran, which is never the
// message's fault.
func unavailable(ctx context.Context, step string, err error) error {
	return bus.Unavailable(fmt.Errorf("inbox: %s: %w", step, sqldb.Classify(ctx, err)))
}

// blame rolls tx back, and marks a handler's error as an outage if the database
// caused it. The error alone cannot tell: a broken connection may be anyone's.
func blame(ctx context.Context, tx *sql.Tx, err error) error {
	rollback := tx.Rollback()
	if ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return err // a query that is cancelled takes its connection with it
	}
	state, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err)
	conflict := ok && strings.HasPrefix(state.SQLState(), "40") // a deadlock or a serialization failure
	if conflict || errors.Is(sqldb.Classify(ctx, rollback), bus.ErrUnavailable) {
		return bus.Unavailable(err)
	}
	return err
}

// refusal is the stage for sends that would wait for the handler's own
// transaction, because they write to the same SQLite file.
type refusal struct {
	err error // nil if they do not
}

func (r *refusal) Check() error                          { return r.err }
func (r *refusal) Put(context.Context, bus.Staged) error { return r.err }

func (in *Inbox) newRefusal(ctx context.Context) (*refusal, error) {
	const locked = "inbox: the handler's transaction has locked the SQLite file that also holds "
	if shared, err := staging.SharesStore(ctx, in.bus, in.db); err != nil {
		return nil, err
	} else if shared {
		return &refusal{errors.New(locked + "the blobs: keep them in another file")}, nil
	}
	if shared, err := staging.SharesQueues(ctx, in.bus, in.db); err != nil {
		return nil, err
	} else if shared {
		return &refusal{errors.New(locked + "the queues: set Config.Outbox")}, nil
	}
	return &refusal{}, nil
}
