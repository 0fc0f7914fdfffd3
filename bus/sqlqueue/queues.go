package sqlqueue

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// Declare creates the tables too, where they are missing. With a context from
// [transport.WithoutDeclaring] it only checks that the queue exists.
func (t *Transport) Declare(ctx context.Context, queue string, topics []string) error {
	if err := checkNames(append([]string{queue}, topics...)...); err != nil {
		return err
	}
	if !transport.MayDeclare(ctx) {
		return t.checkQueue(ctx, queue)
	}
	if t.open.Err() != nil {
		return errClosed
	}
	err := t.dialect.schema.Migrate(ctx, t.db)
	if t.checked.Store(err == nil); err == nil {
		err = t.inTx(ctx, func(exec func(string, ...any)) {
			exec("INSERT INTO @queues VALUES ($1) ON CONFLICT DO NOTHING", queue)
			// In one order, so that two processes cannot deadlock.
			for _, topic := range slices.Sorted(slices.Values(topics)) {
				exec("INSERT INTO @subscriptions VALUES ($1, $2) ON CONFLICT DO NOTHING", topic, queue)
			}
		})
	}
	return explain(ctx, transport.Address{Name: queue}, err)
}

// Remove implements [transport.Remover]. A missing queue is not an error.
func (t *Transport) Remove(ctx context.Context, queue string) error {
	err := t.recheckSchema(ctx)
	if errors.Is(err, sqldb.ErrNoSchema) {
		return nil
	}
	if err == nil {
		err = t.inTx(ctx, func(exec func(string, ...any)) {
			exec("DELETE FROM @queues WHERE name = $1", queue)
			exec("DELETE FROM @subscriptions WHERE queue = $1", queue)
			exec("DELETE FROM @messages WHERE queue = $1", queue)
		})
	}
	return explain(ctx, transport.Address{Name: queue}, err)
}

// inTx runs statements in one transaction, up to the first that fails.
func (t *Transport) inTx(ctx context.Context, statements func(exec func(query string, args ...any))) error {
	return t.write(ctx, func(conn *sql.Conn) error {
		return t.dialect.schema.Dialect.InTx(ctx, conn, func(tx *sql.Tx) (err error) {
			statements(func(query string, args ...any) {
				if err == nil {
					_, err = tx.ExecContext(ctx, named(t.config.TablePrefix, query), args...)
				}
			})
			return err
		})
	})
}

// recheckSchema notices that a newer program has migrated the tables.
func (t *Transport) recheckSchema(ctx context.Context) error {
	t.checked.Store(false)
	return t.checkSchema(ctx, t.db)
}

func (t *Transport) checkQueue(ctx context.Context, queue string) error {
	err := t.recheckSchema(ctx)
	if err == nil {
		_, err = t.nextDue(ctx, queue)
	}
	return explain(ctx, transport.Address{Name: queue}, err)
}

// Ready counts up to 100,000 messages.
func (t *Transport) Ready(ctx context.Context, queue string) (n int, err error) {
	if err = t.recheckSchema(ctx); err == nil {
		err = t.db.QueryRowContext(ctx, named(t.config.TablePrefix, `SELECT (SELECT count(*) FROM (
			SELECT 1 FROM @messages WHERE queue = $1 AND visible_at <= `+t.dialect.now+` LIMIT 100000) AS ready)
			FROM @queues WHERE name = $1`), queue).Scan(&n)
	}
	if errors.Is(err, sql.ErrNoRows) {
		err = transport.ErrNoRoute
	}
	return n, explain(ctx, transport.Address{Name: queue}, err)
}

// Ping implements [transport.Pinger].
func (t *Transport) Ping(ctx context.Context) error {
	if err := t.recheckSchema(ctx); err != nil && !errors.Is(err, sqldb.ErrNoSchema) {
		return err
	}
	var writable bool
	err := t.db.QueryRowContext(ctx, t.dialect.writable).Scan(&writable)
	if err == nil && !writable {
		return fmt.Errorf("%w: the database is read-only", transport.ErrUnavailable)
	}
	return sqldb.Classify(ctx, err)
}

// Topology implements [transport.Planner]. Each resource's "sql" setting creates it.
func (t *Transport) Topology(queue string, topics []string) ([]transport.Resource, error) {
	if err := checkNames(append([]string{queue}, topics...)...); err != nil {
		return nil, err
	}
	prefix, schema := t.config.TablePrefix, t.dialect.schema
	plan := []transport.Resource{
		{Kind: "schema", Name: schema.Component, Settings: map[string]string{"sql": schema.Script()}},
		{Kind: "queue", Name: queue, Settings: map[string]string{
			"sql": fmt.Sprintf("INSERT INTO %squeues VALUES (%s) ON CONFLICT DO NOTHING;", prefix, sqldb.Literal(queue)),
		}},
	}
	for _, topic := range topics {
		plan = append(plan, transport.Resource{Kind: "subscription", Name: topic, Settings: map[string]string{
			"queue": queue,
			"sql":   fmt.Sprintf("INSERT INTO %ssubscriptions VALUES (%s, %s) ON CONFLICT DO NOTHING;", prefix, sqldb.Literal(topic), sqldb.Literal(queue)),
		}})
	}
	return plan, nil
}
