package servicebus

import (
	"context"
	"fmt"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
	"github.com/claimbus/claimbus/bus/transport"
)

var _ transport.ReplyHost = (*Transport)(nil)

// shortestIdle is the least AutoDeleteOnIdle that the service takes.
const shortestIdle = 5 * time.Minute

// CreateReplyQueue implements [transport.ReplyHost]. The service deletes the queue
// once it has been idle for its life.
func (t *Transport) CreateReplyQueue(ctx context.Context, queue string, life time.Duration) error {
	idle := fmt.Sprintf("PT%dS", cloudqueue.Seconds(max(life, shortestIdle)))
	return ensure(func() error {
		_, err := t.describe(ctx, queue)
		return err
	}, func() error {
		return t.createEntity(ctx, func(partitioned *bool) error {
			_, err := t.clients.Admin.CreateQueue(ctx, queue, &admin.CreateQueueOptions{Properties: &admin.QueueProperties{
				LockDuration: new(t.lockDuration()), AutoDeleteOnIdle: &idle, EnablePartitioning: partitioned,
			}})
			return err
		})
	})
}

// RenewReplyQueue implements [transport.ReplyHost]. It updates the queue, to the
// settings that it has, because the service counts an update as use.
func (t *Transport) RenewReplyQueue(ctx context.Context, queue string, _ time.Duration) error {
	q, err := t.describe(ctx, queue)
	if err != nil {
		return err
	}
	_, err = t.clients.Admin.UpdateQueue(ctx, queue, q.QueueProperties, nil)
	return classifyAdmin(err)
}

// RemoveReplyQueue implements [transport.ReplyHost].
func (t *Transport) RemoveReplyQueue(ctx context.Context, queue string) error {
	if t.clients.Admin == nil {
		return t.errNoAdmin
	}
	_, err := t.clients.Admin.DeleteQueue(ctx, queue, nil)
	return deleted(err)
}
