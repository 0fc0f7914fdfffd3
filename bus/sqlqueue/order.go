package sqlqueue

import (
	"context"
	"errors"
	"fmt"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/sqldb"
)

var _ transport.OrderPlanner = (*Transport)(nil)

// DeclareOrdered implements [transport.Orderer]. Any queue can keep order once
// the database has the table of group locks, which this creates if it is missing.
func (t *Transport) DeclareOrdered(ctx context.Context, queue string, topics []string) error {
	if err := t.Declare(ctx, queue, topics); err != nil {
		return err
	}
	return aboutQueue(queue, t.aboutLocks(t.table.PrepareOrder(ctx)))
}

// OpenOrderedReceiver implements [transport.Orderer].
func (t *Transport) OpenOrderedReceiver(ctx context.Context, queue string, _ int) (transport.Receiver, error) {
	if err := t.checkOrder(ctx, queue); err != nil {
		return nil, err
	}
	return t.newReceiver(queue, t.table.OrderedReader(queue))
}

func (t *Transport) checkOrder(ctx context.Context, queue string) error {
	if err := checkNames(queue); err != nil {
		return err
	}
	if err := t.checkQueue(ctx, queue); err != nil {
		return err
	}
	return aboutQueue(queue, t.aboutLocks(t.table.CheckOrder(ctx)))
}

// OrderedTopology implements [transport.OrderPlanner].
func (t *Transport) OrderedTopology(queue string, topics []string) ([]transport.Resource, error) {
	plan, err := t.Topology(queue, topics)
	if err != nil {
		return nil, err
	}
	return append(plan, t.table.OrderResource()), nil
}

// InspectOrder implements [transport.OrderPlanner].
func (t *Transport) InspectOrder(ctx context.Context, queue string) ([]blobstore.Finding, error) {
	return nil, t.checkOrder(ctx, queue)
}

// OrderSchema returns the SQL that DeclareOrdered adds to that of
// [Transport.Topology], for those who run their own migrations.
func (t *Transport) OrderSchema() string { return t.table.OrderScript() }

// aboutLocks says what to do if the table of locks is missing, and stays so.
func (t *Transport) aboutLocks(err error) error {
	if !errors.Is(err, sqldb.ErrNoSchema) && !errors.Is(err, transport.ErrDenied) {
		return err
	}
	return fmt.Errorf("%w: order needs the table %slines: declare an ordered endpoint once with a role that may create it, "+
		"or run the SQL from `claimbus topology --ordered` or sqlqueue's Transport.OrderSchema: %w", errors.ErrUnsupported, t.config.TablePrefix, err)
}
