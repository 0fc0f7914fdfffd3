package servicebus

import (
	"context"
	"strings"

	"github.com/claimbus/claimbus/bus/transport"
)

// Depth implements [transport.Measurer]. Waiting includes locked messages, which
// the service does not tell apart, and those in the queue's own dead-letter queue.
func (t *Transport) Depth(ctx context.Context, queue string) (transport.Depth, error) {
	d := transport.Depth{InFlight: transport.Unknown, Consumers: transport.Unknown}
	name, err := entityName(queue)
	if err != nil {
		return d, err
	}
	counts, err := t.queueCounts(ctx, name)
	if err != nil {
		return d, err
	}
	d.Waiting = int64(counts.ActiveMessageCount) + int64(counts.DeadLetterMessageCount)
	d.Delayed = int64(counts.ScheduledMessageCount)
	if counts.ActiveMessageCount > 0 {
		d.Oldest, _ = t.Oldest(ctx, queue) // the counts are of use without it
	}
	return d, nil
}

// Queues implements [transport.QueueLister].
func (t *Transport) Queues(ctx context.Context) (names []string, err error) {
	if t.clients.Admin == nil {
		return nil, t.errNoAdmin
	}
	for pages := t.clients.Admin.NewListQueuesPager(nil); pages.More(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, classifyAdmin(err)
		}
		for _, q := range page.Queues {
			names = append(names, strings.ToLower(q.QueueName))
		}
	}
	return names, nil
}
