package rabbitmq_test

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

type question struct{ Text string }

func (f *fixture) plainBus() *bus.Bus {
	b, err := bus.Open(f.ctx, bus.Config{TransportURL: f.url, Store: memstore.New(), Logger: slog.New(slog.DiscardHandler)})
	f.must(err)
	f.Cleanup(func() { _ = b.Close() })
	return b
}

// answering runs an endpoint that repeats each question, after a step of the test's.
func (f *fixture) answering(queue string, first func(*bus.Message[question])) *bus.Endpoint {
	ep := f.plainBus().Endpoint(queue, bus.EndpointConfig{})
	bus.Handle(ep, func(ctx context.Context, m *bus.Message[question]) error {
		first(m)
		return m.Reply(ctx, m.Body)
	})
	f.must(ep.Declare(f.ctx))
	go func() { _ = ep.Run(f.ctx) }() // until its bus closes
	return ep
}

func (f *fixture) nextOf(deliveries <-chan amqp.Delivery) (d amqp.Delivery) {
	select {
	case d = <-deliveries:
	case <-f.ctx.Done():
		f.Fatal("nothing came")
	}
	return d
}

func testAnswersOtherSoftware(f *fixture) {
	tr := f.open()
	q, ch := f.queue(tr), f.foreign()
	ep := f.answering(q.Name, func(*bus.Message[question]) {})
	private, err := ch.QueueDeclare("", false, true, true, false, nil)
	f.must(err)
	// claimbus itself would move a body of this size out of the message.
	body := `{"Text":"` + strings.Repeat("a", 2<<20) + `"}`
	for _, replyTo := range []string{private.Name, "amq.rabbitmq.reply-to"} {
		replies, err := ch.Consume(replyTo, "", true, false, false, false, nil)
		f.must(err)
		for want, request := range map[string]amqp.Publishing{"call-1": {CorrelationId: "call-1", MessageId: "other"}, "message-2": {MessageId: "message-2"}} {
			request.ReplyTo = replyTo
			request.Body = []byte(body)
			f.must(ch.PublishWithContext(f.ctx, "", q.Name, false, false, request))
			if d := f.nextOf(replies); d.CorrelationId != want || d.ContentType != "application/json" || string(d.Body) != body {
				f.Errorf("to %s: got %q, %q, %.40q", replyTo, d.CorrelationId, d.ContentType, d.Body)
			}
		}
	}

	gone := uniqueName()
	f.must(ch.PublishWithContext(f.ctx, "", q.Name, false, false, amqp.Publishing{ReplyTo: gone, Body: []byte(`{"Text":""}`)}))
	f.eventually("all are handled", func() bool { return ep.Stats().Handled == 5 })
	_, err = tr.Ready(f.ctx, gone)
	f.wantError(err, transport.ErrNoRoute)
}

func testAsksOtherSoftware(f *fixture) {
	ch := f.foreign()
	q := f.foreignQueue(ch, nil)
	requests, err := ch.Consume(q.Name, "", true, false, false, false, nil)
	f.must(err)
	go func() {
		for d := range requests {
			_ = ch.PublishWithContext(f.ctx, "", d.ReplyTo, false, false, amqp.Publishing{CorrelationId: d.CorrelationId, Body: d.Body})
		}
	}()
	reply, err := bus.Request[question](f.ctx, f.plainBus(), q.Name, question{"hello"})
	if err != nil || reply.Text != "hello" {
		f.Errorf("got %v, %v", reply, err)
	}
}

// testReplyQueueExpires ends a connection with no goodbye, as kill -9 does.
func testReplyQueueExpires(f *fixture) {
	proxied, proxy := f.proxied()
	owner, other, q := proxied.open(), f.open(), transport.Address{Name: transport.NewReplyQueue()}
	f.must(owner.CreateReplyQueue(f.ctx, q.Name, 10*time.Second))
	proxied.receiver(owner, q, 1)
	proxy.Cut()
	f.eventually("it has gone", func() bool { // publishing does not count as use
		f.must(pause.For(f.ctx, time.Second))
		return errors.Is(send(f.ctx, other, q, message(1))[0], transport.ErrNoRoute)
	})
}

func testReplyOutlastsConnection(f *fixture) {
	proxied, proxy := f.proxied()
	q := f.queue(f.open())
	var cut sync.Once
	f.answering(q.Name, func(*bus.Message[question]) { cut.Do(func() { proxy.Cut() }) })
	reply, err := bus.Request[question](f.ctx, proxied.plainBus(), q.Name, question{"hello"})
	if err != nil || reply.Text != "hello" {
		f.Errorf("got %v, %v", reply, err)
	}
}

func testRequestPermissions(f *fixture, broker *testsvc.RabbitMQ) {
	users := broker.AddUsers(f, map[string]testsvc.RabbitMQPermissions{
		"responder": {Configure: `^quotes(\.claimbus-delay\..*)?$`, Write: `^amq\.default$`, Read: `^quotes$`},
		"requester": {Configure: `^(quotes|claimbus-reply-.*)$`, Write: `^amq\.default$`, Read: `^claimbus-reply-.*$`},
		"sender":    {Configure: `^quotes$`, Write: `^amq\.default$`, Read: `^$`},
	})
	f.as(users["responder"]).answering("quotes", func(*bus.Message[question]) {})
	_, err := bus.Request[question](f.ctx, f.as(users["requester"]).plainBus(), "quotes", question{"hello"})
	f.must(err)
	_, err = bus.Request[question](f.ctx, f.as(users["sender"]).plainBus(), "quotes", question{"hello"})
	f.wantError(err, transport.ErrDenied)
}
