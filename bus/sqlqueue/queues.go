package sqlqueue

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/sqldb"
)

// Declare creates the tables too, where they are missing.
func (t *Transport) Declare(ctx context.Context, queue string, topics []string) error {
	if err := checkNames(append([]string{queue}, topics...)...); err != nil {
		return err
	}
	if t.open.Err() != nil {
		return errClosed
	}
	return aboutQueue(queue, t.table.Declare(ctx, queue, topics))
}

func (t *Transport) checkQueue(ctx context.Context, queue string) error {
	err := t.check(ctx)
	if err == nil {
		_, err = t.table.NextDue(ctx, queue)
	}
	return aboutQueue(queue, err)
}

// ifTables runs f, unless the database has no tables and so nothing for it to find.
func (t *Transport) ifTables(ctx context.Context, f func() error) error {
	err := t.check(ctx)
	if errors.Is(err, sqldb.ErrNoSchema) {
		return nil
	}
	if err != nil {
		return err
	}
	return f()
}

// Remove implements [transport.Remover]. A missing queue is not an error.
func (t *Transport) Remove(ctx context.Context, queue string) error {
	if err := checkNames(queue); err != nil {
		return err
	}
	return aboutQueue(queue, t.ifTables(ctx, func() error { return t.table.Remove(ctx, queue) }))
}

// Unsubscribe implements [transport.Unsubscriber].
func (t *Transport) Unsubscribe(ctx context.Context, queue, topic string) error {
	if err := checkNames(queue, topic); err != nil {
		return err
	}
	return aboutQueue(queue, t.ifTables(ctx, func() error { return t.table.Unsubscribe(ctx, queue, topic) }))
}

// Subscribers implements [transport.SubscriberLister].
func (t *Transport) Subscribers(ctx context.Context, topic string) (queues []string, err error) {
	if err := checkNames(topic); err != nil {
		return nil, err
	}
	err = t.ifTables(ctx, func() (err error) {
		queues, err = t.table.Subscribers(ctx, topic)
		return err
	})
	return queues, about(transport.Address{Name: topic, Topic: true}, err)
}

// Ready counts up to 100,000 messages.
func (t *Transport) Ready(ctx context.Context, queue string) (int, error) {
	if err := t.check(ctx); err != nil {
		return 0, aboutQueue(queue, err)
	}
	n, err := t.table.Ready(ctx, queue)
	return n, aboutQueue(queue, err)
}

// Oldest implements [transport.Ager].
func (t *Transport) Oldest(ctx context.Context, queue string) (time.Time, error) {
	if err := t.checkQueue(ctx, queue); err != nil {
		return time.Time{}, err
	}
	oldest, err := t.table.Oldest(ctx, queue)
	return oldest, aboutQueue(queue, err)
}

// Ping implements [transport.Pinger].
func (t *Transport) Ping(ctx context.Context) error {
	if err := t.check(ctx); err != nil && !errors.Is(err, sqldb.ErrNoSchema) {
		return err
	}
	writable, err := t.table.Writable(ctx)
	if err == nil && !writable {
		return fmt.Errorf("%w: the database is read-only", transport.ErrUnavailable)
	}
	return err
}

// Inspect implements [transport.Inspector].
func (t *Transport) Inspect(ctx context.Context, _ string) ([]blobstore.Finding, error) {
	flaw, err := t.table.DB().Flaw(ctx)
	if flaw == nil {
		return nil, err
	}
	return []blobstore.Finding{{Problem: flaw.Problem, Fix: flaw.Fix}}, nil
}

// IdentifyBroker tells a database from its copies, unless they are snapshots of
// its disk.
func (t *Transport) IdentifyBroker(ctx context.Context, _ transport.Address) (transport.Broker, error) {
	location, err := t.table.Locate(ctx)
	if err != nil {
		return transport.Broker{}, err
	}
	return transport.Broker{ID: location.ID, Name: location.Name}, nil
}

// Topology implements [transport.Planner]. Each resource's "sql" setting creates it.
func (t *Transport) Topology(queue string, topics []string) ([]transport.Resource, error) {
	if err := checkNames(append([]string{queue}, topics...)...); err != nil {
		return nil, err
	}
	return t.table.Topology(queue, topics), nil
}
