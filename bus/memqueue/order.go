package memqueue

import (
	"container/heap"
	"context"

	"github.com/claimbus/claimbus/bus/transport"
)

// groupBatch is the most messages of one group that a Receive returns.
const groupBatch = 32

// DeclareOrdered implements [transport.Orderer]. Any queue can keep order.
func (t *Transport) DeclareOrdered(ctx context.Context, queue string, topics []string) error {
	return t.Declare(ctx, queue, topics)
}

// OpenOrderedReceiver implements [transport.Orderer].
func (t *Transport) OpenOrderedReceiver(ctx context.Context, queue string, _ int) (transport.Receiver, error) {
	return t.openReceiver(ctx, queue, true)
}

// group is one that an ordered receiver has met, for as long as it has messages
// out or held back.
type group struct {
	name     string
	out      int
	heldBack messageHeap // ready, but for an earlier message
}

// nextInOrder takes the next ready message that may join a batch, or nil. batch
// counts what that has of each group.
func (q *queue) nextInOrder(batch map[*group]int) *message {
	for len(q.ready) > 0 {
		m := heap.Pop(&q.ready).(*message)
		name := m.envelope.Headers[transport.GroupHeader]
		if name == "" {
			return m
		}
		g := q.groups[name]
		if g == nil {
			g = &group{name: name}
			q.groups[name] = g
		}
		overtakes := len(g.heldBack) > 0 && g.heldBack[0].sequence < m.sequence
		if g.out == batch[g] && g.out < groupBatch && !overtakes {
			batch[g]++
			return m
		}
		heap.Push(&g.heldBack, m)
	}
	return nil
}

// checkOut counts a message that is being delivered against its group.
func (q *queue) checkOut(m *message) {
	if len(q.groups) == 0 {
		return
	}
	m.group = q.groups[m.envelope.Headers[transport.GroupHeader]]
	if m.group != nil {
		m.group.out++
	}
}

// checkIn undoes checkOut. After the last, the group's next messages are ready.
func (q *queue) checkIn(m *message) {
	g := m.group
	if g == nil {
		return
	}
	m.group = nil
	g.out--
	if g.out > 0 {
		return
	}
	for range min(len(g.heldBack), groupBatch) {
		heap.Push(&q.ready, heap.Pop(&g.heldBack))
	}
	if len(g.heldBack) == 0 {
		delete(q.groups, g.name)
	}
	q.wakeAll()
}

func (q *queue) countReady() int {
	n := len(q.ready)
	for _, g := range q.groups {
		n += len(g.heldBack)
	}
	return n
}
