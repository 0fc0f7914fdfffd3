package bustest

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
)

// broker records what is sent, and counts what each queue holds, delayed or not.
type broker struct {
	*memqueue.Transport
	settled chan struct{} // signalled after a message is acknowledged or handed back

	mu          sync.Mutex
	sent        map[transport.Address][]databus.Envelope
	held        map[string]int
	subscribers map[string][]string // queues by topic
}

var _ interface {
	transport.Orderer
	transport.ReplyHost
} = (*broker)(nil)

func newBroker(limit int) *broker {
	return &broker{
		Transport: memqueue.New(memqueue.Config{MaxMessageSize: limit}), settled: make(chan struct{}, 1),
		sent: map[transport.Address][]databus.Envelope{}, held: map[string]int{}, subscribers: map[string][]string{},
	}
}

func (b *broker) Declare(ctx context.Context, queue string, topics []string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.Transport.Declare(ctx, queue, topics); err != nil {
		return err
	}
	for _, topic := range topics {
		if !slices.Contains(b.subscribers[topic], queue) {
			b.subscribers[topic] = append(b.subscribers[topic], queue)
		}
	}
	return nil
}

func (b *broker) DeclareOrdered(ctx context.Context, queue string, topics []string) error {
	return b.Declare(ctx, queue, topics) // any queue in memory can keep order
}

func (b *broker) Send(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.Transport.Send(ctx, to, msgs, errs)
	queues := []string{to.Name}
	if to.Topic {
		queues = b.subscribers[to.Name]
	}
	for i, m := range msgs {
		if errs[i] != nil && !errors.Is(errs[i], transport.ErrNoSubscriber) {
			continue
		}
		for _, queue := range queues {
			b.held[queue]++
		}
		// Retries, replays and a subscriber's delayed copy of an event are the bus's own.
		if state := wire.Read(m.Headers); state.Attempt == 0 && state.Generation == 0 && to.Topic == (state.Topic != "") {
			m.Headers = maps.Clone(m.Headers)
			m.Body = bytes.Clone(m.Body)
			b.sent[to] = append(b.sent[to], m.Envelope)
		}
	}
}

func (b *broker) sentTo(to transport.Address) []databus.Envelope {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.sent[to])
}

func (b *broker) holds(queue string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.held[queue] > 0
}

func (b *broker) OpenReceiver(ctx context.Context, queue string, prefetch int) (transport.Receiver, error) {
	r, err := b.Transport.OpenReceiver(ctx, queue, prefetch)
	if err != nil {
		return nil, err
	}
	return receiver{Receiver: r, broker: b, queue: queue}, nil
}

func (b *broker) OpenOrderedReceiver(ctx context.Context, queue string, prefetch int) (transport.Receiver, error) {
	r, err := b.Transport.OpenOrderedReceiver(ctx, queue, prefetch)
	if err != nil {
		return nil, err
	}
	return receiver{Receiver: r, broker: b, queue: queue}, nil
}

type receiver struct {
	transport.Receiver
	broker *broker
	queue  string
}

func (r receiver) Settle(ctx context.Context, op transport.Op, ds []*transport.Delivery, errs []error) {
	r.Receiver.Settle(ctx, op, ds, errs)
	r.broker.mu.Lock()
	defer r.broker.mu.Unlock()
	for _, err := range errs {
		if op == transport.Ack && err == nil {
			r.broker.held[r.queue]--
		}
	}
	select {
	case r.broker.settled <- struct{}{}:
	default:
	}
}
