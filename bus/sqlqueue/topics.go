package sqlqueue

import (
	"context"
	"errors"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// Unsubscribe implements [transport.Unsubscriber].
func (t *Transport) Unsubscribe(ctx context.Context, queue, topic string) error {
	if err := checkNames(queue, topic); err != nil {
		return err
	}
	err := t.recheckSchema(ctx)
	if errors.Is(err, sqldb.ErrNoSchema) {
		return nil
	}
	if err == nil {
		err = t.inTx(ctx, func(exec func(string, ...any)) {
			exec("DELETE FROM @subscriptions WHERE topic = $1 AND queue = $2", topic, queue)
		})
	}
	return explain(ctx, transport.Address{Name: queue}, err)
}

// Subscribers implements [transport.SubscriberLister].
func (t *Transport) Subscribers(ctx context.Context, topic string) ([]string, error) {
	to := transport.Address{Name: topic, Topic: true}
	if err := t.recheckSchema(ctx); errors.Is(err, sqldb.ErrNoSchema) {
		return nil, nil
	} else if err != nil {
		return nil, explain(ctx, to, err)
	}
	rows, err := t.db.QueryContext(ctx, named(t.config.TablePrefix, "SELECT queue FROM @subscriptions WHERE topic = $1 ORDER BY queue"), topic)
	if err != nil {
		return nil, explain(ctx, to, err)
	}
	defer rows.Close()
	var queues []string
	for rows.Next() {
		var queue string
		if err := rows.Scan(&queue); err != nil {
			return nil, explain(ctx, to, err)
		}
		queues = append(queues, queue)
	}
	return queues, explain(ctx, to, rows.Err())
}
