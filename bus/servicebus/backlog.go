package servicebus

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
)

// maxPeeks bounds the search for the oldest message behind scheduled ones.
const maxPeeks = 100

// Ready implements [transport.Transport]. Messages that other processes have
// locked count as ready, because the service does not tell them apart. So do the
// stranded ones, which need their blobs as much.
func (t *Transport) Ready(ctx context.Context, queue string) (int, error) {
	queue, err := entityName(queue)
	if err != nil {
		return 0, err
	}
	queued, stranded, err := t.backlog(ctx, queue)
	return queued + stranded, err
}

// backlog counts the messages in a queue, and those for it that Azure has put in
// a dead-letter queue: its own, or a subscription's.
func (t *Transport) backlog(ctx context.Context, queue string) (queued, stranded int, err error) {
	start := time.Now()
	q, err := t.queueCounts(ctx, queue)
	if err != nil {
		return 0, 0, err
	}
	queued = max(int(q.ActiveMessageCount)-t.locks.countSince(queue, start), 0)
	aside, err := t.waitingFor(ctx, queue)
	if err != nil {
		return 0, 0, err
	}
	return queued, aside + int(q.DeadLetterMessageCount), nil
}

// Oldest implements [transport.Ager]. It lets blobs go where Ready is never
// zero, because some other process always has a message locked.
func (t *Transport) Oldest(ctx context.Context, queue string) (time.Time, error) {
	q, err := t.describe(ctx, queue)
	// Partitions have no common order, and the SDK peeks into one session at a time.
	if err != nil || cloudqueue.Value(q.EnablePartitioning) || cloudqueue.Value(q.RequiresSession) {
		return time.Time{}, err
	}
	name := strings.ToLower(queue)
	if _, stranded, err := t.backlog(ctx, name); err != nil || stranded > 0 { // they may be older than any in the queue
		return time.Time{}, err
	}
	link, err := t.clients.Messaging.NewReceiverForQueue(name, nil)
	if err != nil {
		return time.Time{}, err
	}
	defer closePromptly(func(ctx context.Context) { _ = link.Close(ctx) })
	oldest, err := within(ctx, func() (time.Time, error) { return peekOldest(ctx, link) })
	return oldest, classify(err)
}

// peekOldest walks a queue, locked messages included, in the order of arrival.
// A scheduled message counts from when it is due, so it says nothing of those
// behind it. Nor does an empty answer prove that there are none.
func peekOldest(ctx context.Context, link *azservicebus.Receiver) (time.Time, error) {
	oldest, count := time.Now(), 1
	for range maxPeeks {
		msgs, err := link.PeekMessages(ctx, count, nil)
		if len(msgs) == 0 {
			return time.Time{}, err
		}
		for _, m := range msgs {
			since := cloudqueue.Value(cmp.Or(m.ScheduledEnqueueTime, m.EnqueuedTime))
			if since.Before(oldest) {
				oldest = since
			}
			if m.ScheduledEnqueueTime == nil {
				return oldest, nil
			}
		}
		count = maxBatch
	}
	return time.Time{}, nil
}
