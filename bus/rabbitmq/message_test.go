package rabbitmq_test

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/bus/transport"
)

const framedType = "application/vnd.claimbus.frame"

// get takes a message as other software would.
func (f *fixture) get(ch *amqp.Channel, queue string) (d amqp.Delivery) {
	f.Helper()
	f.eventually("a message arrives", func() bool {
		got, found, err := ch.Get(queue, true)
		f.must(err)
		d = got
		return found
	})
	return d
}

func testProperties(f *fixture) {
	tr, ch := f.open(), f.foreign()
	written, read := f.queue(tr), f.queue(tr)
	r := f.receiver(tr, read, 100)
	const correlation, replyTo, encoding = transport.CorrelationHeader, transport.ReplyToHeader, transport.EncodingHeader
	longest := strings.Repeat("x", 255)

	for _, c := range []struct {
		headers              map[string]string
		correlation, replyTo string
	}{
		{map[string]string{correlation: "c", replyTo: "r", encoding: "gzip"}, "c", "r"},
		{map[string]string{correlation: "c", replyTo: "r", encoding: "gzip", "CC": "needs a frame"}, "c", "r"},
		{map[string]string{correlation: "\xff\x00raw"}, "\xff\x00raw", ""},
		{map[string]string{correlation: longest, replyTo: longest}, longest, longest},
		{map[string]string{correlation: longest + "x", replyTo: longest + "x"}, "", ""},
		{map[string]string{replyTo: "amq.rabbitmq.reply-to"}, "", ""},
	} {
		m := message(1)
		m.Headers = c.headers
		f.must(send(f.ctx, tr, written, m)[0], send(f.ctx, tr, read, m)[0])
		if d := f.get(ch, written.Name); d.CorrelationId != c.correlation || d.ReplyTo != c.replyTo || d.ContentEncoding != "" {
			f.Errorf("%.20q gave the properties %.20q, %.20q and %q", c.headers, d.CorrelationId, d.ReplyTo, d.ContentEncoding)
		}
		if d := f.receive(r, 1)[0]; !maps.Equal(d.Headers, c.headers) {
			f.Errorf("%.20q came back as %.20q", c.headers, d.Headers)
		}
	}

	own := transport.Envelope{Headers: map[string]string{replyTo: "own"}}
	want := map[string]string{correlation: "c", replyTo: "own", encoding: "gzip"}
	for _, p := range []amqp.Publishing{{Headers: amqp.Table{replyTo: "own"}}, {ContentType: framedType, Body: transport.Frame(&own)}} {
		p.CorrelationId, p.ReplyTo, p.ContentEncoding = "c", "r", "gzip"
		f.must(ch.Publish("", read.Name, false, false, p))
		if d := f.receive(r, 1)[0]; !maps.Equal(d.Headers, want) {
			f.Errorf("a message of type %q has the headers %q", p.ContentType, d.Headers)
		}
	}
}

// testConversation follows other software's request through a retry, a dead
// letter and a replay.
func testConversation(f *fixture) {
	tr, ch, s := f.open(), f.foreign(), f.service()
	q := f.queue(tr)
	wantProperties := func(after string, d amqp.Delivery) {
		if d.CorrelationId != "request-7" || d.ReplyTo != "answers" {
			f.Errorf("after %s, the properties are %q and %q", after, d.CorrelationId, d.ReplyTo)
		}
	}
	// A second queue shows what the delay queue gives back.
	copies := f.foreignQueue(ch, nil)
	_, err := ch.QueueDeclare(delayQueueOf(q.Name, time.Second).Name, true, false, false, false, amqp.Table{
		"x-message-ttl": int32(1000), "x-dead-letter-exchange": "amq.direct", "x-dead-letter-routing-key": q.Name,
	})
	f.must(err, ch.QueueBind(q.Name, q.Name, "amq.direct", false, nil), ch.QueueBind(copies.Name, q.Name, "amq.direct", false, nil))

	var attempts atomic.Int64
	stop := s.run(q.Name, bus.EndpointConfig{Backoff: []time.Duration{1500 * time.Millisecond}}, func(context.Context, *bus.Message[order]) error {
		if attempts.Add(1) == 1 {
			return errors.New("failed on purpose")
		}
		return bus.Permanent(errors.New("failed for good"))
	})
	f.must(ch.Publish("", q.Name, false, false, amqp.Publishing{
		MessageId: "7", CorrelationId: "request-7", ReplyTo: "answers", ContentType: "application/json", Body: []byte(`{"Number":7}`),
	}))
	wantProperties("a retry", f.get(ch, copies.Name))

	box := deadletter.Of(s.bus)
	f.eventually("it is a dead letter", func() bool {
		for _, err := range box.List(f.ctx, deadletter.Filter{}) {
			return err == nil
		}
		return false
	})
	stop()
	_, err = box.Replay(f.ctx, s.bus, deadletter.Filter{IDs: []string{"7"}}, deadletter.Options{})
	f.must(err)
	wantProperties("a replay", f.get(ch, q.Name))
}
