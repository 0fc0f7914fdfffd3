package rabbitmq_test

import (
	"context"

	"github.com/claimbus/claimbus/bus/transport"
)

func (f *fixture) wantUnheard(ctx context.Context, tr transport.Transport, topic transport.Address) {
	f.Helper()
	for _, err := range send(ctx, tr, topic, messages(3)...) {
		f.wantError(err, transport.ErrNoSubscriber)
	}
}

func testNoSubscriber(f *fixture) {
	tr, topic := f.open(), transport.Address{Name: uniqueName(), Topic: true}
	for _, err := range send(f.ctx, tr, topic, noDeclare(messages(3)...)...) { // no exchange
		f.wantError(err, transport.ErrNoSubscriber)
	}
	f.wantUnheard(f.ctx, tr, topic) // creates the exchange
	f.wantUnheard(f.ctx, tr, topic)

	q := f.queue(tr, topic.Name)
	f.must(send(f.ctx, tr, topic, messages(3)...)...)
	f.awaitReady(tr, q, 3)
}

func testUnsubscribe(f *fixture) {
	tr := f.open()
	dropped, kept := transport.Address{Name: uniqueName(), Topic: true}, transport.Address{Name: uniqueName(), Topic: true}
	q := f.queue(tr, dropped.Name, kept.Name)
	f.must(send(f.ctx, tr, dropped, message(1))...)

	f.must(tr.Unsubscribe(f.ctx, q.Name, dropped.Name))
	f.wantUnheard(f.ctx, tr, dropped)
	f.must(send(f.ctx, tr, kept, message(1))...)
	f.awaitReady(tr, q, 2)

	f.must(tr.Unsubscribe(f.ctx, q.Name, dropped.Name))
	f.must(tr.Unsubscribe(f.ctx, q.Name, uniqueName()))
	f.must(tr.Unsubscribe(f.ctx, uniqueName(), kept.Name))
}
