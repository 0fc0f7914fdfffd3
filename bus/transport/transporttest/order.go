package transporttest

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
)

// orderedQueue declares a queue that keeps order. A broker that marks those by
// name, as SQS does, says so in its routes.
func (f *fixture) orderedQueue() (transport.Orderer, transport.Address) {
	f.Helper()
	orderer, ok := f.tr.(transport.Orderer)
	if !ok {
		f.Skip("the transport keeps no order")
	}
	queue := transport.Address{Name: uniqueName()}
	if fifo, err := f.tr.Route(transport.Address{Name: queue.Name + ".fifo"}); err == nil && fifo.Ordered {
		queue.Name += ".fifo"
	}
	f.must("declare", orderer.DeclareOrdered(f.ctx, queue.Name, nil))
	if remover, ok := f.tr.(transport.Remover); ok {
		f.Cleanup(func() { _ = remover.Remove(f.ctx, queue.Name) })
	}
	return orderer, queue
}

func (f *fixture) orderedReceiver(orderer transport.Orderer, from transport.Address) transport.Receiver {
	f.Helper()
	r, err := orderer.OpenOrderedReceiver(f.ctx, from.Name, prefetch)
	f.must("open an ordered receiver", err)
	f.Cleanup(func() { _ = r.Close() })
	return r
}

// sendGroup sends as the bus does, one after another.
func (f *fixture) sendGroup(to transport.Address, group string, n int) []transport.Outgoing {
	f.Helper()
	msgs := messages(n)
	for _, m := range msgs {
		m.Headers[transport.GroupHeader] = group
		f.send(to, m)
	}
	return msgs
}

// testOrderAcrossReceivers has a second receiver take over a group.
func testOrderAcrossReceivers(f *fixture) {
	orderer, queue := f.orderedQueue()
	msgs := f.sendGroup(queue, "a", 5)
	first, since := f.orderedReceiver(orderer, queue), time.Now()
	held := f.receive(first, 1)
	f.compare(held[0], msgs[0].Envelope)

	second := f.orderedReceiver(orderer, queue)
	early := f.watch(second, quiet)
	if !f.withinLease(since) {
		f.Skip("the machine was too slow for the lease")
	}
	if len(early) > 0 {
		f.Fatalf("a second receiver got %q while an earlier message of its group was out", early[0].Body)
	}
	f.settle(first, since, transport.Release, held...)
	f.must("close", first.Close())

	for next := 0; next < len(msgs); {
		since = time.Now()
		ds := f.receive(second, f.caps.MaxBatch)
		for _, d := range ds {
			if d.Redelivered && next > 0 && string(d.Body) <= string(msgs[next-1].Body) {
				continue // a repeat, after a lost lease
			}
			f.compare(d, msgs[next].Envelope)
			next++
		}
		f.settle(second, since, transport.Ack, ds...)
	}
}

// testOrderHoldsUpOneGroup leaves a group unsettled, and expects another.
func testOrderHoldsUpOneGroup(f *fixture) {
	orderer, queue := f.orderedQueue()
	f.sendGroup(queue, "stuck", 12)
	wanted := f.sendGroup(queue, "free", 1)[0]
	r := f.orderedReceiver(orderer, queue)
	for {
		for _, d := range f.receive(r, f.caps.MaxBatch) {
			if d.ID == wanted.ID {
				return
			}
		}
	}
}

// testOrderThroughABus has two endpoints share groups whose messages fail now and then.
func testOrderThroughABus(f *fixture) {
	const groups, each = 4, 12
	_, queue := f.orderedQueue()
	var mu sync.Mutex
	next, failed, handled := map[string]int{}, map[string]bool{}, 0
	handle := func(_ context.Context, m *bus.Message[letter]) error {
		n, _ := strconv.Atoi(m.Body.Text)
		mu.Lock()
		defer mu.Unlock()
		switch {
		case n > next[m.Group]:
			f.Errorf("message %d of group %s came before message %d", n, m.Group, next[m.Group])
		case n%5 == 2 && !failed[m.ID]:
			failed[m.ID] = true
			return errors.New("not yet")
		case n == next[m.Group]:
			next[m.Group]++
			handled++
		}
		return nil
	}
	for range 2 {
		f.serve(f.bus(), queue, bus.EndpointConfig{Ordered: true, Backoff: []time.Duration{50 * time.Millisecond}}, handle)
	}
	sender := f.bus()
	for n := range groups * each {
		sender.SendAsync(f.ctx, queue.Name, letter{Text: strconv.Itoa(n / groups)}, bus.WithGroup(fmt.Sprint("group ", n%groups)))
	}
	f.until("all are handled", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return handled == groups*each || f.Failed()
	})
}
