package rabbitmq_test

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/rabbitmq"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// numbers returns the IDs of messages from up to to, as fill sends them.
func numbers(from, to int) (ids []string) {
	for n := from; n < to; n++ {
		ids = append(ids, strconv.Itoa(n))
	}
	return ids
}

func (f *fixture) fill(tr transport.Transport, q transport.Address, from, to int) {
	f.Helper()
	var msgs []transport.Outgoing
	for _, id := range numbers(from, to) {
		msgs = append(msgs, transport.Outgoing{Envelope: transport.Envelope{ID: id, Headers: map[string]string{transport.GroupHeader: "g"}}})
	}
	for batch := range slices.Chunk(msgs, tr.Caps().MaxBatch) {
		f.must(send(f.ctx, tr, q, batch...)...)
	}
}

func (f *fixture) orderedReceiver(tr *rabbitmq.Transport, q transport.Address, prefetch int) transport.Receiver {
	f.Helper()
	r, err := tr.OpenOrderedReceiver(f.ctx, q.Name, prefetch)
	f.must(err)
	f.Cleanup(func() { _ = r.Close() })
	return r
}

func (f *fixture) receiveNumbers(r transport.Receiver, from, to int) []*transport.Delivery {
	f.Helper()
	ds := f.receive(r, to-from)
	for i, d := range ds {
		if d.ID != strconv.Itoa(from+i) {
			f.Fatalf("got message %s in place of %d", d.ID, from+i)
		}
	}
	return ds
}

func (f *fixture) expectNothing(r transport.Receiver) {
	f.Helper()
	if ds, err := r.Receive(f.within(time.Second), 1); !errors.Is(err, context.DeadlineExceeded) {
		f.Fatalf("a receiver that should stand by got %v, %v", ds, err)
	}
}

// orderedKinds are the queues that an ordered endpoint may meet.
func (f *fixture) orderedKinds(tr *rabbitmq.Transport) map[string]transport.Address {
	ch := f.foreign()
	kinds := map[string]transport.Address{
		"new":           {Name: uniqueName()},
		"sender's":      f.queue(tr),
		"plain quorum":  f.foreignQueue(ch, amqp.Table{"x-queue-type": "quorum"}),
		"plain classic": f.foreignQueue(ch, amqp.Table{"x-queue-type": "classic"}),
	}
	for _, q := range kinds {
		f.must(tr.DeclareOrdered(f.ctx, q.Name, nil))
		f.Cleanup(func() { _ = tr.Remove(f.within(5*time.Second), q.Name) })
	}
	return kinds
}

// testRedeliveryOrder holds the facts about the broker on which the design rests.
func testRedeliveryOrder(f *fixture) {
	const n = 100
	tr := f.open()
	take := func(q transport.Address, prefetch int) (*amqp.Channel, []string) {
		ch := f.foreign()
		f.must(ch.Qos(prefetch, 0, false))
		deliveries, err := ch.Consume(q.Name, "c", false, false, false, false, nil)
		f.must(err)
		var ids []string
		for range prefetch {
			select {
			case d := <-deliveries:
				ids = append(ids, d.MessageId)
			case <-f.ctx.Done():
				f.Fatalf("got only %v", ids)
			}
		}
		return ch, ids
	}
	expect := func(what string, want []string, handBack func(transport.Address, *amqp.Channel)) {
		q := transport.Address{Name: uniqueName()}
		f.must(tr.DeclareOrdered(f.ctx, q.Name, nil))
		f.fill(tr, q, 0, n+1)
		ch, _ := take(q, n)
		handBack(q, ch)
		if _, got := take(q, len(want)); !slices.Equal(got, want) {
			f.Errorf("after %s, the order is %v", what, got)
		}
		f.must(tr.Remove(f.ctx, q.Name))
	}
	expect("a closed channel", numbers(0, n+1), func(_ transport.Address, ch *amqp.Channel) { f.must(ch.Close()) })
	expect("a cancel alone", numbers(n, n+1), func(_ transport.Address, ch *amqp.Channel) { f.must(ch.Cancel("c", false)) })
	expect("a nack", slices.Concat(numbers(n-1, n), numbers(0, n-1)), func(q transport.Address, ch *amqp.Channel) {
		f.must(ch.Cancel("c", false), ch.Nack(n, false, true))
		f.awaitReady(tr, q, 2)
		f.must(ch.Close())
		f.awaitReady(tr, q, n+1)
	})
	expect("a smaller prefetch", slices.Concat(numbers(10, n), numbers(0, 10)), func(q transport.Address, ch *amqp.Channel) {
		f.must(ch.Close())
		ch, _ = take(q, 10)
		f.must(ch.Close())
	})
}

// testOrderAfterTakeovers ends one receiver after another, each in another way.
func testOrderAfterTakeovers(f *fixture) {
	tr := f.open()
	for kind, q := range f.orderedKinds(tr) {
		f.Log(kind)
		acked, sent := 0, 0
		for round, prefetch := range []int{500, 3, 40, 1, 500, 7} {
			f.fill(tr, q, sent, sent+60)
			sent += 60
			through, proxy := f.proxied()
			r := f.orderedReceiver(through.open(), q, prefetch)
			ds := f.receiveNumbers(r, acked, sent-round*round)
			if round%2 == 1 {
				proxy.Cut()
				continue
			}
			f.must(f.settle(r, transport.Ack, ds[:5]...), f.settle(r, transport.Release, ds[20:]...), f.settle(r, transport.Release, ds[5:20]...), r.Close())
			acked += 5
			_, err := tr.Ready(f.ctx, q.Name)
			f.must(err)
		}
		r := f.orderedReceiver(tr, q, 1)
		f.must(f.settle(r, transport.Ack, f.receiveNumbers(r, acked, sent)...), r.Close())
		f.awaitReady(tr, q, 0)
	}
}

// testOrderAfterBusyTakeovers closes receivers while messages are on their way to them.
func testOrderAfterBusyTakeovers(f *fixture) {
	const rounds, most = 12, 8000 // within the prefetch
	tr := f.open()
	q := f.queue(tr)
	f.must(tr.DeclareOrdered(f.ctx, q.Name, nil))
	f.fill(tr, q, 0, 1)
	sent := 1
	for range rounds {
		r := f.orderedReceiver(tr, q, 1)
		f.receiveNumbers(r, 0, sent)
		closed := make(chan error, 1)
		go func() { closed <- r.Close() }()
		for end := sent + most/rounds; len(closed) == 0 && sent < end; sent += 2 {
			f.fill(tr, q, sent, sent+2)
		}
		f.must(<-closed)
	}
	f.receiveNumbers(f.orderedReceiver(tr, q, 1), 0, sent)
}

// testOrderAfterRestart has a backlog beyond the prefetch.
func testOrderAfterRestart(f *fixture, broker *testsvc.RabbitMQ) {
	const prefetch, n = 8192, 8300
	tr := f.open()
	kinds := f.orderedKinds(tr)
	for _, q := range kinds {
		f.fill(tr, q, 0, n)
		r := f.orderedReceiver(tr, q, 1)
		f.receiveNumbers(r, 0, prefetch)
		f.must(r.Close())
		f.receiveNumbers(f.orderedReceiver(tr, q, 1), 0, prefetch)
	}
	broker.Restart()
	for kind, q := range kinds {
		f.Log(kind)
		var r transport.Receiver
		f.eventually("the queue is back", func() bool {
			var err error
			r, err = tr.OpenOrderedReceiver(f.ctx, q.Name, 1)
			return err == nil
		})
		f.must(f.settle(r, transport.Ack, f.receiveNumbers(r, 0, prefetch)...))
		f.receiveNumbers(r, prefetch, n)
		f.must(r.Close())
	}
}

// testOneOrderedConsumer has receivers race for a queue that the broker does not guard.
func testOneOrderedConsumer(f *fixture) {
	const receivers, each = 6, 10
	tr := f.open()
	q := f.queue(tr)
	f.must(tr.DeclareOrdered(f.ctx, q.Name, nil))
	f.fill(tr, q, 0, receivers*each)
	var next atomic.Int64
	var all sync.WaitGroup
	for range receivers {
		all.Go(func() {
			r, err := tr.OpenOrderedReceiver(f.ctx, q.Name, 1)
			if err != nil {
				f.Error(err)
				return
			}
			defer r.Close()
			for range each {
				ds, err := r.Receive(f.ctx, 1)
				if want := strconv.FormatInt(next.Add(1)-1, 10); err != nil || ds[0].ID != want || f.settle(r, transport.Ack, ds...) != nil {
					f.Errorf("got %v, %v in place of message %s", ds, err, want)
					return
				}
			}
		})
	}
	all.Wait()
}

// testOrderWhileStopping has a standby wait for a paused endpoint's last handler.
func testOrderWhileStopping(f *fixture) {
	tr := f.open()
	q := transport.Address{Name: uniqueName()}
	s := f.service()
	sendOne := func() {
		_, err := s.bus.Send(f.ctx, q.Name, order{}, bus.WithGroup("g"))
		f.must(err)
	}
	sendOne() // which declares the queue
	started, finish := make(chan struct{}), make(chan struct{})
	// It takes more than MaxPrefetch.
	ep := s.bus.Endpoint(q.Name, bus.EndpointConfig{Ordered: true, Concurrency: 1, MaxPrefetch: 1})
	bus.Handle(ep, func(context.Context, *bus.Message[order]) error {
		close(started)
		<-finish
		return nil
	})
	ctx, stop := context.WithCancel(f.ctx)
	stopped := make(chan error)
	go func() { stopped <- ep.Run(ctx) }()
	<-started
	sendOne()
	standby := f.orderedReceiver(tr, q, 1)
	ep.Pause()
	sendOne()
	f.expectNothing(standby)
	close(finish)
	f.must(ep.Drain(f.ctx))
	f.receive(standby, 2)
	f.expectNothing(standby)
	stop()
	f.must(<-stopped, tr.Remove(f.ctx, q.Name))
}

// testUnorderedRival is a rolling upgrade to Ordered, and then back.
func testUnorderedRival(f *fixture) {
	tr := f.open()
	q := f.queue(tr)
	old := f.receiver(tr, q, 2)
	f.fill(tr, q, 0, 5)
	f.receive(old, 2)

	s := f.service()
	var handled atomic.Int64
	defer s.run(q.Name, bus.EndpointConfig{Ordered: true}, func(context.Context, *bus.Message[order]) error {
		handled.Add(1)
		return nil
	})()
	warns := func() bool {
		warning := s.bus.Check(f.ctx).Warning
		return warning != nil && strings.Contains(warning.Error(), q.Name)
	}
	f.eventually("it warns", warns)
	f.must(s.bus.Health(f.ctx))
	f.awaitReady(tr, q, 3)

	f.must(old.Close())
	f.awaitReady(tr, q, 0)
	f.eventually("the warning ends", func() bool { return !warns() })

	f.receiver(tr, q, 2)
	f.eventually("it warns again", warns)
	if found, err := tr.InspectOrder(f.ctx, q.Name); err != nil || len(found) != 1 {
		f.Errorf("InspectOrder gave %v, %v", found, err)
	}
}

func testOrderSetUp(f *fixture) {
	tr := f.open()
	run := func(q transport.Address, noDeclare bool) error {
		ep := f.serviceWith(bus.Config{Store: memstore.New(), NoDeclare: noDeclare}).bus.Endpoint(q.Name, bus.EndpointConfig{Ordered: true})
		bus.Handle(ep, func(context.Context, *bus.Message[order]) error { return nil })
		return ep.Run(f.ctx)
	}
	q := f.queue(tr)
	err := run(q, true)
	if f.wantError(err, transport.ErrNoRoute); !strings.Contains(err.Error(), "topology --ordered") {
		f.Errorf("with no lock queue: %v", err)
	}
	f.wantError(run(f.foreignQueue(f.foreign(), amqp.Table{"x-queue-type": "stream"}), false), errors.ErrUnsupported)

	plan, err := tr.OrderedTopology(q.Name, nil)
	f.must(err, tr.DeclareOrdered(f.ctx, q.Name, nil))
	if plan[0].Settings["x-single-active-consumer"] != "true" {
		f.Errorf("the plan starts with %v", plan[0])
	}
	r := f.orderedReceiver(tr, q, 1)
	f.fill(tr, q, 0, 1)
	held := f.receive(r, 1)[0]
	_, err = f.foreign().QueueDelete(plan[1].Name, false, false, false)
	f.must(err)
	_, err = r.Receive(f.ctx, 1)
	f.wantError(err, transport.ErrUnavailable)
	<-held.Lost
}

// testOrderPermissions gives an ordered endpoint just what the documentation gives any.
func testOrderPermissions(f *fixture, broker *testsvc.RabbitMQ) {
	users, store := broker.AddDocumentedUsers(f), memstore.New()
	for _, role := range []string{"Endpoint", "Endpoint with `NoDeclare`"} {
		s := f.as(users[role]).serviceWith(bus.Config{Store: store, NoDeclare: strings.Contains(role, "NoDeclare")})
		_, err := s.bus.Send(f.ctx, "scans", order{}, bus.WithGroup("g"))
		f.must(err)
		var handled atomic.Bool
		stop := s.run("scans", bus.EndpointConfig{Ordered: true}, func(context.Context, *bus.Message[order]) error {
			handled.Store(true)
			return nil
		})
		f.eventually("it is handled as "+role, handled.Load)
		f.must(s.bus.Health(f.ctx))
		stop()
		f.awaitReady(s.bus.Transport(), transport.Address{Name: "scans"}, 0)
	}
}
