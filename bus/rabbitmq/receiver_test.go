package rabbitmq_test

import (
	"bytes"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/bus/rabbitmq"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// testCancelledConsumer deletes a queue, which the broker reports just as
// RabbitMQ 4.3 reports a consumer timeout: it cancels, and closes nothing.
func testCancelledConsumer(f *fixture) {
	tr := f.open()
	q := f.queue(tr)
	f.must(send(f.ctx, tr, q, message(1))...)
	r := f.receiver(tr, q, 1)
	d := f.receive(r, 1)[0]
	f.must(tr.Remove(f.ctx, q.Name))
	select {
	case <-d.Lost:
	case <-f.ctx.Done():
		f.Fatal("the handler was not told")
	}
	f.wantError(f.settle(r, transport.Ack, d), transport.ErrLeaseLost)
}

// testRefusedConsumerTimeout swaps the argument for one of the same size that a
// classic queue refuses.
func testRefusedConsumerTimeout(f *fixture) {
	timeout, refused := []byte("\x12x-consumer-timeoutl\x00\x00\x00\x00\x7f\xff\xff\xff"), []byte("\x0fx-stream-offsetS\x00\x00\x00\x07swapped")
	var swapped atomic.Bool
	tr := f.openOver(rewriting(func(p []byte) []byte {
		swapped.CompareAndSwap(false, bytes.Contains(p, timeout))
		return bytes.ReplaceAll(p, timeout, refused)
	}))
	q := f.foreignQueue(f.foreign(), amqp.Table{"x-queue-type": "classic"})
	f.must(send(f.ctx, tr, q, message(1))...)
	f.receive(f.receiver(tr, q, 1), 1)
	if !swapped.Load() {
		f.Error("the consumer asked for no timeout")
	}
}

func testStreamIsRefused(f *fixture) {
	q := f.foreignQueue(f.foreign(), amqp.Table{"x-queue-type": "stream"})
	_, err := f.open().OpenReceiver(f.ctx, q.Name, 1)
	f.wantError(err, errors.ErrUnsupported)
}

func TestThousandsOfReceivers(t *testing.T) {
	count := sized(0, 2100)
	if count == 0 {
		t.Skip("it needs CLAIMBUS_TEST_FULL=1")
	}
	testManyReceivers(newFixture(t, testsvc.RabbitMQURL(t)), count)
}

// testManyReceivers opens more receivers at once than a connection has channels,
// and sends and declares as often at once.
func testManyReceivers(f *fixture, count int) {
	tr := f.open()
	q := f.queue(tr)
	receivers := make([]transport.Receiver, count)
	f.Cleanup(func() {
		var all sync.WaitGroup
		for _, r := range slices.DeleteFunc(receivers, func(r transport.Receiver) bool { return r == nil }) {
			all.Go(func() { _ = r.Close() })
		}
		all.Wait()
	})
	var all errgroup.Group
	for i := range receivers {
		all.Go(func() error {
			if err := tr.Declare(f.ctx, q.Name, nil); err != nil {
				return err
			}
			r, err := tr.OpenReceiver(f.ctx, q.Name, 1)
			if err != nil {
				return err
			}
			receivers[i] = r
			return send(f.ctx, tr, q, message(1))[0]
		})
	}
	f.must(all.Wait())
	for _, r := range receivers {
		f.receive(r, 1)
	}
}

func TestDeliveriesAreCountedAsEachVersionDoes(t *testing.T) {
	for _, c := range []struct {
		headers amqp.Table
		want    int
	}{
		{nil, 0},
		{amqp.Table{"x-delivery-count": int64(2)}, 3},
		{amqp.Table{"x-acquired-count": int64(1)}, 2},
		{amqp.Table{"x-acquired-count": int64(3), "x-delivery-count": int64(1)}, 4},
	} {
		if got := rabbitmq.DeliveryCount(&amqp.Delivery{Redelivered: true, Headers: c.headers}); got != c.want {
			t.Errorf("%v counts as %d, want %d", c.headers, got, c.want)
		}
	}
}
