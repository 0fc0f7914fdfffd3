package sim

import (
	"context"
	"slices"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

// proof is how a broker shows that a queue has been consumed. With any but
// byEmptiness its queues are busy: other traffic keeps them from ever being empty.
type proof string

const (
	byEmptiness proof = "emptiness"
	byOrder     proof = "order"
	byOldest    proof = "oldest"
)

// next chooses among ready messages. One that came back is at the end of an
// ordered queue, where it is hardest to account for.
func (b *broker) next(ready []*queued) *queued {
	if b.proof != byOrder {
		return pick(b.world.dice, ready...)
	}
	return slices.MinFunc(ready, func(a, b *queued) int { return a.visible.Compare(b.visible) })
}

func (c brokerClient) Ready(ctx context.Context, queue string) (n int, err error) {
	err = c.call(ctx, &c.brokerDown, func() error {
		c.broker.mu.Lock()
		defer c.broker.mu.Unlock()
		if c.broker.groups != nil {
			n = c.broker.uncommitted(queue, c.process)
			return nil
		}
		ready, _ := c.broker.ready(queue)
		n = len(ready)
		return nil
	})
	if c.broker.proof != byEmptiness {
		n++
	}
	return n, err
}

func (c brokerClient) Oldest(ctx context.Context, queue string) (oldest time.Time, err error) {
	if c.broker.proof != byOldest && c.broker.groups == nil {
		return time.Time{}, nil
	}
	err = c.call(ctx, &c.brokerDown, func() error {
		c.broker.mu.Lock()
		defer c.broker.mu.Unlock()
		oldest = time.Now()
		for _, q := range c.broker.queues[queue] {
			if q.due.Before(oldest) {
				oldest = q.due
			}
		}
		return nil
	})
	return oldest, err
}

func (c brokerClient) IdentifyBroker(ctx context.Context, _ transport.Address) (transport.Broker, error) {
	return transport.Broker{ID: "sim/" + c.broker.name}, c.call(ctx, &c.brokerDown, func() error { return nil })
}
