package rabbitmq_test

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// raiseAlarm lasts until the returned function is called, or the test ends.
func raiseAlarm(f *fixture, broker *testsvc.RabbitMQ) (end func()) {
	broker.Ctl(f, "set_vm_memory_high_watermark", "absolute", "1MB")
	ended := false
	end = func() {
		if !ended {
			ended = true
			broker.Ctl(f, "set_vm_memory_high_watermark", "0.6")
		}
	}
	f.Cleanup(end)
	return end
}

func testAlarm(f *fixture, broker *testsvc.RabbitMQ) {
	tr, closing := f.open(), f.open()
	q, sink := f.queue(tr), f.queue(tr)
	f.must(send(f.ctx, tr, q, messages(20)...)...)
	endAlarm := raiseAlarm(f, broker)

	large := message(8 << 20) // more than a socket's buffers take
	for _, tr := range []transport.Transport{tr, closing} {
		f.eventually("sends fail without writing", func() bool {
			err := send(f.within(500*time.Millisecond), tr, sink, large, large)[0]
			return errors.Is(err, transport.ErrUnavailable) && !errors.Is(err, transport.ErrOutcomeUnknown)
		})
	}
	err := tr.Ping(f.ctx)
	if f.wantError(err, transport.ErrUnavailable); !strings.Contains(err.Error(), "low on memory") {
		f.Errorf("the error does not name the alarm: %v", err)
	}

	// With a prefetch of 2, only acknowledgements that arrive bring the rest.
	r := f.receiver(tr, q, 2)
	for range 20 {
		f.must(f.settle(r, transport.Ack, f.receive(r, 1)...))
	}
	f.must(closing.Close())

	// Through the bus, a send waits for the alarm to clear, up to its deadline.
	patient, hasty := f.service(), f.service()
	waited := make(chan error, 1)
	go func() {
		_, err := patient.bus.Send(f.ctx, sink.Name, order{})
		waited <- err
	}()
	for range 2 {
		if _, err := hasty.bus.Send(f.within(time.Second), sink.Name, order{}); !errors.Is(err, context.DeadlineExceeded) {
			f.Errorf("a send past its deadline: %v", err)
		}
	}
	_ = hasty.bus.Close() // it may report the sends that it gave up on

	endAlarm()
	f.must(<-waited)
	f.eventually("the alarm clears", func() bool { return tr.Ping(f.ctx) == nil })
	f.must(send(f.ctx, tr, q, message(1))...)
	f.receive(r, 1)
}
