package awssqs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
)

// A FIFO queue gives a group's first messages in one batch, and no more of the
// group until each of those is deleted or visible again. So the order in which they
// are settled does not matter: the next batch starts with the first that is left.

var (
	_ transport.Orderer      = (*Transport)(nil)
	_ transport.OrderPlanner = (*Transport)(nil)
)

func (t *Transport) checkFIFO(queue string) error {
	route, err := t.Route(transport.Address{Name: queue})
	if err != nil || route.Ordered {
		return err
	}
	return fmt.Errorf(`sqs: %s is a standard queue, which cannot keep order; use a FIFO queue such as "%[1]s.fifo", and topics whose names end in ".fifo" too: %w`,
		route.Name, errors.ErrUnsupported)
}

// DeclareOrdered implements [transport.Orderer]. The name must end in ".fifo".
func (t *Transport) DeclareOrdered(ctx context.Context, queue string, topics []string) error {
	if err := t.checkFIFO(queue); err != nil {
		return err
	}
	return t.Declare(ctx, queue, topics)
}

// OpenOrderedReceiver implements [transport.Orderer].
func (t *Transport) OpenOrderedReceiver(ctx context.Context, queue string, _ int) (transport.Receiver, error) {
	if err := t.checkFIFO(queue); err != nil {
		return nil, err
	}
	return t.openReceiver(ctx, queue, true)
}

// OrderedTopology implements [transport.OrderPlanner].
func (t *Transport) OrderedTopology(queue string, topics []string) ([]transport.Resource, error) {
	if err := t.checkFIFO(queue); err != nil {
		return nil, err
	}
	return t.Topology(queue, topics)
}

// InspectOrder implements [transport.OrderPlanner].
func (t *Transport) InspectOrder(_ context.Context, queue string) ([]blobstore.Finding, error) {
	return nil, t.checkFIFO(queue)
}

// orderedGroup is the group in which the bus is to keep a message. That is SQS's,
// so a retry that an earlier release sent in a group of its own holds up nothing.
// A delayed message that names no group is in no order: it must not stall the
// default group, to which a topic sends it.
func orderedGroup(d *transport.Delivery, messageGroupID string, due time.Time) string {
	delayed := !due.IsZero() || time.Until(wire.Read(d.Headers).Due) > 0
	if delayed && d.Headers[transport.GroupHeader] == "" {
		return ""
	}
	return messageGroupID
}
