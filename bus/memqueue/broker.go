package memqueue

import (
	"container/heap"
	"fmt"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

// broker holds the queues. Its mutex guards everything in them.
type broker struct {
	name   string
	mu     sync.Mutex
	queues map[string]*queue
	topics map[string]map[*queue]struct{}
}

func newBroker(name string) *broker {
	return &broker{name: name, queues: map[string]*queue{}, topics: map[string]map[*queue]struct{}{}}
}

func noQueue(name string) error { return fmt.Errorf("queue %q: %w", name, transport.ErrNoRoute) }

func (b *broker) queue(name string) (*queue, error) {
	if q := b.queues[name]; q != nil {
		return q, nil
	}
	return nil, noQueue(name)
}

func (b *broker) declare(name string, topics []string) {
	if b.queues[name] == nil {
		b.queues[name] = &queue{groups: map[string]*group{}, receivers: map[*receiver]struct{}{}}
	}
	for _, topic := range topics {
		if b.topics[topic] == nil {
			b.topics[topic] = map[*queue]struct{}{}
		}
		b.topics[topic][b.queues[name]] = struct{}{}
	}
}

func (b *broker) remove(name string) {
	q := b.queues[name]
	if q == nil {
		return
	}
	delete(b.queues, name)
	for topic := range b.topics {
		b.unsubscribe(q, topic)
	}
	for r := range q.receivers {
		r.stop(noQueue(name))
	}
}

func (b *broker) unsubscribe(q *queue, topic string) {
	delete(b.topics[topic], q)
	if len(b.topics[topic]) == 0 {
		delete(b.topics, topic)
	}
}

func (b *broker) send(to transport.Address, msgs []transport.Outgoing) error {
	if to.Topic {
		if len(b.topics[to.Name]) == 0 {
			return transport.ErrNoSubscriber
		}
		for q := range b.topics[to.Name] {
			q.add(msgs)
		}
		return nil
	}
	q, err := b.queue(to.Name)
	if err == nil {
		q.add(msgs)
	}
	return err
}

// message is in its queue's ready heap, in its waiting heap, or, while it is
// delivered without a lease, in neither.
type message struct {
	envelope   transport.Envelope // never changed, and shared by subscribers
	sequence   uint64
	due        time.Time // when its delay or lease ends; zero unless it is waiting
	index      int       // in its heap
	deliveries int
	holder     *receiver
	group      *group // set while it counts as out
}

type queue struct {
	ready, waiting messageHeap
	groups         map[string]*group
	sent           uint64
	lapses         time.Time // zero unless it is a reply queue
	receivers      map[*receiver]struct{}
}

func (q *queue) add(msgs []transport.Outgoing) {
	now := time.Now()
	for i := range msgs {
		q.sent++
		m := &message{envelope: msgs[i].Envelope, sequence: q.sent}
		if msgs[i].Delay > 0 {
			q.wait(m, now.Add(msgs[i].Delay))
		} else {
			heap.Push(&q.ready, m)
		}
	}
	q.wakeAll()
}

func (q *queue) wait(m *message, until time.Time) {
	m.due = until
	heap.Push(&q.waiting, m)
}

// detach takes a message that is not ready away from its timer and receiver.
func (q *queue) detach(m *message) {
	if !m.due.IsZero() {
		heap.Remove(&q.waiting, m.index)
		m.due = time.Time{}
	}
	if m.holder != nil {
		delete(m.holder.held, m)
		m.holder = nil
		q.checkIn(m)
	}
}

// offer makes a message ready, in the place that it was sent in.
func (q *queue) offer(m *message) {
	q.detach(m)
	heap.Push(&q.ready, m)
}

// promote offers the messages whose delay or lease has ended.
func (q *queue) promote(now time.Time) {
	for len(q.waiting) > 0 && !q.waiting[0].due.After(now) {
		q.offer(q.waiting[0])
	}
}

func (q *queue) wakeAll() {
	for r := range q.receivers {
		select {
		case r.wake <- struct{}{}:
		default:
		}
	}
}

// messageHeap orders messages by when they are due, then as they were sent.
type messageHeap []*message

func (h messageHeap) Len() int { return len(h) }

func (h messageHeap) Less(i, j int) bool {
	if h[i].due.Equal(h[j].due) {
		return h[i].sequence < h[j].sequence
	}
	return h[i].due.Before(h[j].due)
}

func (h messageHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index = i
	h[j].index = j
}

func (h *messageHeap) Push(x any) {
	m := x.(*message)
	m.index = len(*h)
	*h = append(*h, m)
}

func (h *messageHeap) Pop() any {
	last := len(*h) - 1
	m := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return m
}
