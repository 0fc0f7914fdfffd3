package transporttest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

func testReceiveLimit(f *fixture) {
	q := f.queue()
	msgs := f.send(q, messages(7)...)
	r, start := f.receiver(q), time.Now()
	for seen := map[string]bool{}; len(seen) < len(msgs); {
		ds := f.receive(r, 2)
		for _, d := range ds {
			seen[d.ID] = true
			if d.Redelivered && f.withinLease(start) {
				f.Error("a first delivery is marked as a redelivery")
			}
		}
		f.settle(r, start, transport.Ack, ds...)
	}
}

func testAck(f *fixture) {
	q := f.queue()
	f.send(q, messages(1)...)
	r, start := f.receiver(q), time.Now()
	if !f.settle(r, start, transport.Ack, f.receive(r, 1)...) {
		f.Skip("the machine is too busy to keep a lease")
	}
	f.must("close the receiver", r.Close())
	if ds := f.watch(f.receiver(q), min(f.caps.Lease, 15*time.Second)+quiet); len(ds) > 0 {
		f.Error("an acknowledged message came back")
	}
}

func (f *fixture) expectRedelivery(r transport.Receiver, want transport.Outgoing) *transport.Delivery {
	f.Helper()
	d := f.receive(r, 1)[0]
	f.compare(d, want.Envelope)
	if !d.Redelivered {
		f.Error("a redelivery is not marked as one")
	}
	if d.Deliveries == 1 {
		f.Error("a redelivery is counted as the first delivery")
	}
	return d
}

func testRelease(f *fixture) {
	q := f.queue()
	m := f.send(q, messages(1)...)[0]
	r, start := f.receiver(q), time.Now()
	d := f.receive(r, 1)[0]
	// Some brokers drop a message after 10 or 20 deliveries unless told not to.
	for range 25 {
		before := time.Now()
		f.settle(r, start, transport.Release, d)
		d = f.expectRedelivery(r, m)
		start = before
	}
	f.settle(r, start, transport.Ack, d)
}

func testLeaseEnds(f *fixture) {
	f.needShortLease()
	q := f.queue()
	m := f.send(q, messages(1)...)[0]
	start, first := time.Now(), f.receiver(q)
	stale := f.receive(first, 1)[0]
	second := f.receiver(q)
	fresh := f.expectRedelivery(second, m)
	if f.withinLease(start) {
		f.Errorf("a lease of %v ended after %v", f.caps.Lease, time.Since(start))
	}
	if err := f.trySettle(first, transport.Extend, stale)[0]; err != nil && !errors.Is(err, transport.ErrLeaseLost) {
		f.Errorf("extend a lease that has ended: got %v, want ErrLeaseLost", err)
	}
	f.settle(second, start, transport.Ack, fresh)
}

func testExtend(f *fixture) {
	f.needShortLease()
	q := f.queue()
	f.send(q, messages(1)...)
	since, holder := time.Now(), f.receiver(q)
	d := f.receive(holder, 1)[0]
	rival := f.receiver(q)
	for end := time.Now().Add(2 * f.caps.Lease); time.Now().Before(end); {
		stolen, now := f.watch(rival, f.caps.Lease/8), time.Now()
		if !f.settle(holder, since, transport.Extend, d) {
			f.Skip("the machine is too busy to keep a lease")
		}
		since = now
		if len(stolen) > 0 {
			f.Fatal("a message with an extended lease went to another receiver")
		}
	}
	if f.settle(holder, since, transport.Ack, d) {
		f.expectNothing(rival)
	}
}

func testCloseReturns(f *fixture) {
	q := f.queue()
	msgs := f.send(q, messages(5)...)
	r := f.receiver(q)
	taken := f.receive(r, 1)[0]
	f.must("close the receiver", r.Close())

	r, start := f.receiver(q), time.Now()
	for seen := map[string]bool{}; len(seen) < len(msgs); {
		d := f.receive(r, 1)[0]
		seen[d.ID] = true
		if d.ID == taken.ID && !d.Redelivered {
			f.Error("a redelivery is not marked as one")
		}
		f.settle(r, start, transport.Ack, d)
	}
}

func testPusher(f *fixture) {
	q := f.queue()
	r, start := f.receiver(q), time.Now()
	pusher, ok := r.(transport.Pusher)
	if !ok {
		f.Skip("the receiver is not a Pusher")
	}
	msgs := f.send(q, messages(5)...)
	kept := f.receive(r, 1)[0]
	f.must("stop the flow", pusher.SetPrefetch(f.ctx, 0))
	f.expectNothing(r)

	// What Receive did not return goes to others. What it did stays unsettled.
	other := f.receiver(q)
	f.settle(r, start, transport.Ack, kept)
	f.expect(other, slices.DeleteFunc(msgs, func(m transport.Outgoing) bool { return m.ID == kept.ID })...)
	f.must("close the receiver", other.Close())

	msgs = f.send(q, messages(5)...)
	f.must("start the flow", pusher.SetPrefetch(f.ctx, 2))
	f.expect(r, msgs...)
}

func testCancellation(f *fixture) {
	q := f.queue()
	r := f.receiver(q)
	ctx, cancel := context.WithCancel(f.ctx)
	defer time.AfterFunc(100*time.Millisecond, cancel).Stop()
	if ds, err := r.Receive(ctx, 1); len(ds) > 0 || !errors.Is(err, context.Canceled) {
		f.Fatalf("a cancelled Receive returned %d messages and the error %v", len(ds), err)
	}
	if err := f.trySend(ctx, f.queue(), message(nil))[0]; !errors.Is(err, context.Canceled) {
		f.Errorf("a cancelled Send returned %v", err)
	}
	f.expect(r, f.send(q, messages(2)...)...) // the receiver still works
}

func testCompetingReceivers(f *fixture) {
	q, msgs := f.queue(), messages(120)
	ctx, allSeen := context.WithCancel(f.ctx)
	var (
		running sync.WaitGroup
		mu      sync.Mutex
		seen    = map[string]bool{}
		start   = time.Now()
	)
	defer running.Wait()
	defer allSeen()
	handle := func(r transport.Receiver, ds []*transport.Delivery) {
		for _, err := range f.trySettle(r, transport.Ack, ds...) {
			if err != nil && (f.withinLease(start) || !errors.Is(err, transport.ErrLeaseLost)) {
				f.Errorf("acknowledge: %v", err)
			}
		}
		mu.Lock()
		defer mu.Unlock()
		for _, d := range ds {
			if seen[d.ID] && f.withinLease(start) {
				f.Errorf("message %q was delivered twice within its lease", d.ID)
			}
			seen[d.ID] = true
			if len(seen) == len(msgs) {
				allSeen()
			}
		}
	}
	for range 4 {
		r := f.receiver(q)
		running.Go(func() {
			for ctx.Err() == nil {
				if ds, err := r.Receive(ctx, min(7, f.caps.MaxBatch)); err == nil {
					running.Go(func() { handle(r, ds) })
				} else if ctx.Err() == nil {
					f.Errorf("receive: %v", err)
					allSeen()
				}
			}
		})
	}
	for part := range slices.Chunk(msgs, 30) {
		running.Go(func() {
			if err := errors.Join(f.trySend(f.ctx, q, part...)...); err != nil {
				f.Errorf("send: %v", err)
				allSeen()
			}
		})
	}
	running.Wait()
	if len(seen) != len(msgs) {
		f.Errorf("%d of %d messages arrived", len(seen), len(msgs))
	}
}
