package sqlqueue

import (
	"context"

	"github.com/claimbus/claimbus/bus/transport"
)

// Depth implements [transport.Measurer]. A table does not know its consumers.
func (t *Transport) Depth(ctx context.Context, queue string) (transport.Depth, error) {
	if err := t.check(ctx); err != nil {
		return transport.Depth{}, aboutQueue(queue, err)
	}
	d, err := t.table.Depth(ctx, queue)
	return d, aboutQueue(queue, err)
}

// Queues implements [transport.QueueLister].
func (t *Transport) Queues(ctx context.Context) (names []string, err error) {
	err = t.ifTables(ctx, func() (err error) {
		names, err = t.table.QueueNames(ctx)
		return err
	})
	return names, err
}
