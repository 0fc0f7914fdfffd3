package bench

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/claimbus/claimbus/bus"
)

var scale = flag.Float64("scale", 1, "the share of their messages that BenchmarkOrder and BenchmarkRequest send")

func scaled(count int) int { return max(int(float64(count)**scale), 1) }

// Entry is a message of about 1 KiB.
type Entry struct {
	Group, Sequence int
	Text            string
}

// busAt has a connection of its own, as another process would.
func busAt(transportURL string) *bus.Bus {
	return must(bus.Open(ctx, bus.Config{TransportURL: transportURL, StoreURL: "mem://", Logger: slog.New(slog.DiscardHandler)}))
}

// runEndpoint runs an endpoint until stop closes its bus.
func runEndpoint(b *bus.Bus, ep *bus.Endpoint) (stop func()) {
	check(ep.Declare(ctx))
	var running sync.WaitGroup
	running.Go(func() { check(ep.Run(ctx)) })
	return func() {
		check(b.Close())
		running.Wait()
	}
}

// groupedQueue is an endpoint and a sender, with the same messages whether or not it is ordered.
type groupedQueue struct {
	sender   *bus.Bus
	endpoint *bus.Endpoint
	queue    string
	next     []int // the sequence number to send, by group
	sent     int64
	handled  atomic.Int64
}

func newGroupedQueue(b *testing.B, transportURL string, groups int, ordered bool) *groupedQueue {
	consumer := busAt(transportURL)
	q := &groupedQueue{sender: busAt(transportURL), queue: freshName(), next: make([]int, groups)}
	q.endpoint = consumer.Endpoint(q.queue, bus.EndpointConfig{Ordered: ordered})
	expected := make([]atomic.Int64, groups)
	bus.Handle(q.endpoint, func(_ context.Context, m *bus.Message[Entry]) error {
		inTurn := expected[m.Body.Group].CompareAndSwap(int64(m.Body.Sequence), int64(m.Body.Sequence)+1)
		if ordered && !inTurn {
			panic("a message was repeated or out of order")
		}
		q.handled.Add(1)
		return nil
	})
	b.Cleanup(runEndpoint(consumer, q.endpoint))
	b.Cleanup(func() { check(q.sender.Close()) })
	q.flow(scaled(1000)) // connects
	return q
}

// send pipelines from one goroutine, to the groups in turn.
func (q *groupedQueue) send(count int) {
	payload, pending := text(0, 900), make([]*bus.Pending, count)
	for n := range pending {
		group := n % len(q.next)
		pending[n] = q.sender.SendAsync(ctx, q.queue, Entry{group, q.next[group], payload}, bus.WithGroup(fmt.Sprint("customer-", group)))
		q.next[group]++
	}
	for _, p := range pending {
		must(p.Wait(ctx))
	}
	q.sent += int64(count)
}

func (q *groupedQueue) awaitHandled() {
	await("the handler", func() bool { return q.handled.Load() >= q.sent })
}

// flow is the rate from the first send to the last handler.
func (q *groupedQueue) flow(count int) (perSecond float64) {
	wall, _ := timed(func() {
		q.send(count)
		q.awaitHandled()
	})
	return float64(count) / wall.Seconds()
}

// drain is the rate at which the endpoint alone handles a backlog.
func (q *groupedQueue) drain(count int) (perSecond float64) {
	check(q.endpoint.Drain(ctx))
	q.send(count)
	wall, _ := timed(func() {
		q.endpoint.Resume()
		q.awaitHandled()
	})
	return float64(count) / wall.Seconds()
}

// BenchmarkOrder sets an ordered endpoint beside an unordered one, in rounds that take turns.
func BenchmarkOrder(b *testing.B) {
	f, count := newFleet(b), scaled(4000)
	loads := []struct {
		name string
		rate func(*groupedQueue, int) float64
	}{{"sent and handled", (*groupedQueue).flow}, {"a backlog", (*groupedQueue).drain}}
	for _, broker := range []string{"RabbitMQ", "PostgreSQL"} {
		for _, groups := range []int{100, 1000} {
			b.Run(fmt.Sprintf("%s/%d-groups", broker, groups), func(b *testing.B) {
				url := f.transportURL(b, broker)
				unordered, ordered := newGroupedQueue(b, url, groups, false), newGroupedQueue(b, url, groups, true)
				table(fmt.Sprintf("%s, %d groups, messages of 1 KiB", broker, groups), "Load", "Unordered, messages/s", "Ordered, messages/s", "Share, %")
				for _, load := range loads {
					var plain, inOrder, share samples
					for round := range *rounds {
						plain = append(plain, load.rate(unordered, count))
						inOrder = append(inOrder, load.rate(ordered, count))
						share = append(share, 100*inOrder[round]/plain[round])
					}
					row(load.name, plain.String(), inOrder.String(), share.String())
				}
			})
		}
	}
}
