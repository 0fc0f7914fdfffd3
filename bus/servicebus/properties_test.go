package servicebus_test

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/deadletter"
	. "github.com/claimbus/claimbus/bus/internal/queuetest" //nolint:revive // the tests' own vocabulary
	"github.com/claimbus/claimbus/bus/transport"
)

func (f *fixture) peek(queue transport.Address) *azservicebus.ReceivedMessage {
	consumer, err := f.bare.Messaging.NewReceiverForQueue(queue.Name, nil)
	Must(f.T, err)
	msgs, err := consumer.PeekMessages(f.Ctx, 1, nil)
	Must(f.T, err, consumer.Close(f.Ctx))
	return msgs[0]
}

func (f *fixture) sendForeign(queue transport.Address, body string, properties azservicebus.AMQPAnnotatedMessageProperties) {
	producer, err := f.bare.Messaging.NewSender(queue.Name, nil)
	Must(f.T, err)
	Must(f.T, producer.SendAMQPAnnotatedMessage(f.Ctx, &azservicebus.AMQPAnnotatedMessage{
		Body: azservicebus.AMQPAnnotatedMessageBody{Data: [][]byte{[]byte(body)}}, Properties: &properties,
	}, nil))
}

func testProperties(f *fixture) {
	q := f.Queue(Name())
	r := f.From(q)
	for _, c := range []struct {
		value, note string
		mirrored    bool
	}{
		{"c-1", "", true},
		{"c-1", "framed \xff", true},
		{strings.Repeat("c", 4096), strings.Repeat("n", 2000), true},
		{strings.Repeat("c", 40000), "", false},
		{"\xff", "", false},
	} {
		m := Message("")
		m.Headers = map[string]string{transport.CorrelationHeader: c.value, transport.ReplyToHeader: c.value, transport.GroupHeader: c.value, "note": c.note}
		m.Body = make([]byte, 256<<10-f.Size(q, &m.Envelope))
		f.Put(q, m)
		seen := f.peek(q)
		if got := seen.CorrelationID != nil && *seen.CorrelationID == c.value && *seen.ReplyTo == c.value; got != c.mirrored || seen.SessionID == nil {
			f.T.Errorf("%.10q: other software sees %v, %v and %v", c.value, seen.CorrelationID, seen.ReplyTo, seen.SessionID)
		}
		if d := r.Take(); !maps.Equal(d.Headers, m.Headers) {
			f.T.Errorf("%.10q: the headers came as %.20q", c.value, d.Headers)
		}
	}

	f.sendForeign(q, "a", azservicebus.AMQPAnnotatedMessageProperties{
		MessageID: uint64(41), CorrelationID: uint64(42), ReplyTo: new("answers"), GroupID: new("g"), ContentEncoding: new("gzip"),
	})
	want := map[string]string{transport.CorrelationHeader: "42", transport.ReplyToHeader: "answers", transport.GroupHeader: "g", transport.EncodingHeader: "gzip"}
	d := r.Take()
	if d.ID != "41" || !maps.Equal(d.Headers, want) {
		f.T.Errorf("another's message came as %q", d.Envelope)
	}
	f.Put(q, transport.Outgoing{Envelope: d.Envelope})
	if encoding := f.peek(q).RawAMQPMessage.Properties.ContentEncoding; encoding != nil {
		f.T.Errorf("the encoding %q was written to the property", *encoding)
	}
}

func testPropertiesThroughRetryAndReplay(f *fixture) {
	q, b := f.Queue(Name()), f.Bus()
	f.sendForeign(q, `{"Text":"a"}`, azservicebus.AMQPAnnotatedMessageProperties{MessageID: "theirs", CorrelationID: "c-1", ReplyTo: new("answers")})
	var runs atomic.Int32
	handled := make(chan struct{}, 1)
	f.Serve(b, q, func(_ context.Context, m *bus.Message[Note]) error {
		if m.CorrelationID != "c-1" || m.ReplyTo != "answers" {
			f.T.Errorf("attempt %d has %q and %q", m.Attempt, m.CorrelationID, m.ReplyTo)
		}
		if seen := f.peek(q); *seen.CorrelationID != "c-1" || *seen.ReplyTo != "answers" {
			f.T.Errorf("in attempt %d, other software sees %q and %q", m.Attempt, *seen.CorrelationID, *seen.ReplyTo)
		}
		switch runs.Add(1) {
		case 1:
			return errors.New("try again")
		case 2:
			return bus.Permanent(errors.New("give up"))
		}
		handled <- struct{}{}
		return nil
	})
	for b.Stats().Endpoints == nil || b.Stats().Endpoints[0].DeadLettered == 0 {
		Must(f.T, f.Ctx.Err())
		time.Sleep(20 * time.Millisecond)
	}
	_, err := deadletter.Of(b).Replay(f.Ctx, b, deadletter.Filter{}, deadletter.Options{})
	Must(f.T, err)
	Await(f.Client, handled)
}
