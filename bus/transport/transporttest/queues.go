package transporttest

import (
	"errors"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

func testMissingQueue(f *fixture) {
	f.expectMissing(transport.Address{Name: uniqueName()})
	q := f.queue() // the transport still works
	f.expect(f.receiver(q), f.send(q, messages(1)...)...)
}

func (f *fixture) expectMissing(q transport.Address) {
	f.Helper()
	for _, err := range f.trySend(f.ctx, q, messages(2)...) {
		if !errors.Is(err, transport.ErrNoRoute) || errors.Is(err, transport.ErrOutcomeUnknown) {
			f.Errorf("send to a missing queue: got %v, want ErrNoRoute", err)
		}
	}
	r, err := f.tr.OpenReceiver(f.ctx, q.Name, prefetch)
	if err == nil {
		defer r.Close()
		_, err = r.Receive(f.ctx, 1)
	}
	if !errors.Is(err, transport.ErrNoRoute) {
		f.Errorf("receive from a missing queue: got %v, want ErrNoRoute", err)
	}
}

func testDeclareAgain(f *fixture) {
	q := f.queue()
	msgs := f.send(q, messages(2)...)
	f.must("declare again", f.tr.Declare(f.ctx, q.Name, nil))
	if f.caps.Topics {
		// The last call must not undo the subscription, nor the second double it.
		topic := transport.Address{Name: uniqueName(), Topic: true}
		for _, topics := range [][]string{{topic.Name}, {topic.Name, topic.Name}, nil} {
			f.must("declare with topics", f.tr.Declare(f.ctx, q.Name, topics))
		}
		msgs = append(msgs, f.send(topic, messages(2)...)...)
	}
	f.expect(f.receiver(q), msgs...)
}

func testWithoutDeclaring(f *fixture) {
	var topics []string
	if f.caps.Topics {
		topics = []string{uniqueName()}
	}
	q, strict := f.queue(topics...), *f
	strict.noDeclare = true
	strict.expectMissing(transport.Address{Name: uniqueName()})
	msgs := strict.send(q, messages(1)...)
	for _, topic := range topics {
		errs := strict.trySend(f.ctx, transport.Address{Name: uniqueName(), Topic: true}, messages(1)...)
		if !errors.Is(errs[0], transport.ErrNoSubscriber) {
			f.must("publish to a missing topic", errs[0])
		}
		msgs = append(msgs, strict.send(transport.Address{Name: topic, Topic: true}, messages(1)...)...)
	}
	strict.expect(strict.receiver(q), msgs...)
}

func testReady(f *fixture) {
	q := f.queue()
	if f.caps.MaxDelay >= patience {
		delayed := message(nil)
		delayed.Delay = min(f.caps.MaxDelay, time.Hour)
		f.send(q, delayed)
	}
	f.eventually("a queue with nothing due is not ready", func() bool { return f.ready(q) == 0 })
	f.send(q, messages(1)...)
	if f.ready(q) == 0 {
		f.Error("Ready is zero right after a send")
	}

	r, since := f.receiver(q), time.Now()
	d := f.receive(r, 1)[0]
	f.eventually("a delivered message is not ready", func() bool {
		if now := time.Now(); f.caps.Lease > 0 {
			if !f.settle(r, since, transport.Extend, d) {
				f.Skip("the machine is too busy to keep a lease")
			}
			since = now
		}
		return f.ready(q) == 0
	})
	f.must("close the receiver", r.Close())
	f.eventually("the message is ready again", func() bool { return f.ready(q) > 0 })
}

func testRemove(f *fixture) {
	remover, ok := f.tr.(transport.Remover)
	if !ok {
		f.Skip("the transport is not a Remover")
	}
	var topics []string
	if f.caps.Topics {
		topics = []string{uniqueName()}
	}
	removed, kept := f.queue(topics...), f.queue(topics...)
	f.send(removed, messages(1)...)
	msgs := f.send(kept, messages(1)...)
	f.must("remove", remover.Remove(f.ctx, removed.Name))
	f.expectMissing(removed)
	for _, topic := range topics {
		msgs = append(msgs, f.send(transport.Address{Name: topic, Topic: true}, messages(1)...)...)
	}
	f.expect(f.receiver(kept), msgs...)
}
