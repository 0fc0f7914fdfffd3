package inbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/internal/replies"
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

var errNoID = errors.New("inbox: the message came with no ID, so its repeats cannot be recognized: " +
	"have its producer set the broker's message ID, name the header that holds one in bus.Config.IDHeader, or derive one in inbox.Config.Key")

func (in *Inbox) keyOf(m *bus.Incoming) (key, error) {
	id := m.ID
	if m.Anonymous {
		id = ""
		if in.config.Key != nil {
			id = in.config.Key(m)
		}
	}
	if id == "" {
		return key{}, bus.Permanent(errNoID)
	}
	if len(id) > longestID {
		id = digest(id, "") // an index takes no long keys
	}
	kind := m.Type
	if types := m.BatchTypes(); types != nil { // every batch has the same type of its own
		kind = fmt.Sprintf("%s %q", kind, types)
	}
	// A queue has one name here, however its endpoint wrote it.
	route, err := in.bus.Transport().Route(transport.Address{Name: m.Queue})
	return key{endpoint: route.Name, id: id, kind: kind, topic: m.Topic}, err
}

const longestID = 1024

func (in *Inbox) handle(ctx context.Context, m *bus.Incoming, next bus.HandleFunc) error {
	key, err := in.keyOf(m)
	if err != nil {
		return err
	}
	if in.db.Dialect == sqldb.SQLite && in.config.Outbox == nil && in.refusal == nil {
		in.refusal, err = in.newRefusal(ctx)
		if err != nil {
			return unavailable(ctx, "reading the schema", err)
		}
	}
	withTx, tx, err := in.begin(ctx)
	if err != nil {
		return unavailable(ctx, "starting a transaction", err)
	}
	defer func() { _ = tx.Rollback() }()

	// First, so that a concurrent duplicate waits here to see how this one ends.
	first, err := in.table.record(ctx, tx, key, in.config.Window)
	if err != nil {
		return unavailable(ctx, "recording the message", err)
	}
	if !first {
		in.dropped.Add(1)
		return nil
	}
	if err := next(in.within(withTx, tx), m); err != nil {
		return rollBack(ctx, tx, err)
	}
	return commit(ctx, tx)
}

func commit(ctx context.Context, tx AdaptedTx) error {
	err := tx.Commit()
	switch {
	case err == nil:
		return nil
	case errors.Is(err, sql.ErrTxDone) && ctx.Err() == nil:
		return errors.New("inbox: the handler ended its transaction, and must leave that to the inbox")
	case sqldb.Rejected(err):
		return fmt.Errorf("inbox: committing: %w", err)
	}
	// If it did commit, the retry is dropped.
	return fmt.Errorf("inbox: committing: %w", sqldb.Classify(ctx, err))
}

// within returns the handler's context.
func (in *Inbox) within(ctx context.Context, tx AdaptedTx) context.Context {
	ctx = replies.InTransaction(ctx, true)
	switch {
	case in.config.Outbox != nil:
		return in.config.Outbox.WithinAdapted(ctx, tx)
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

// rollBack marks a handler's error as an outage if the database caused it. The
// error alone seldom tells: a broken connection may be anyone's.
func rollBack(ctx context.Context, tx AdaptedTx, err error) error {
	rollback := tx.Rollback()
	if ctx.Err() != nil || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return err // a query that is cancelled takes its connection with it
	}
	if sqldb.Strained(err) || sqldb.Broken(rollback) {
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
	if shared, err := staging.SharesStore(ctx, in.bus, in.db.Pool); err != nil {
		return nil, err
	} else if shared {
		return &refusal{errors.New(locked + "the blobs: keep them in another file")}, nil
	}
	if shared, err := staging.SharesQueues(ctx, in.bus, in.db.Pool); err != nil {
		return nil, err
	} else if shared {
		return &refusal{errors.New(locked + "the queues: set Config.Outbox")}, nil
	}
	return &refusal{}, nil
}
