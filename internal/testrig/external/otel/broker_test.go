package otel_test

import (
	"context"
	"net/url"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
)

// amazon is a memory transport that calls itself SQS, and whose topics are deaf.
type amazon struct{ transport.Transport }

func (a amazon) Caps() transport.Caps {
	caps := a.Transport.Caps()
	caps.System = "aws_sqs"
	return caps
}

func (amazon) Server(to transport.Address) string {
	if to.Topic {
		return "sns.example"
	}
	return "[::1]:4566"
}

func (a amazon) Send(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	if to.Topic {
		transport.FailAll(errs, transport.ErrNoSubscriber)
		return
	}
	a.Transport.Send(ctx, to, msgs, errs)
}

// The drivers behind these schemes are not linked in, and nothing is dialled.
func init() {
	transport.Register("amqp", func(ctx context.Context, _ *url.URL) (transport.Transport, error) {
		return transport.Open(ctx, "mem://")
	})
	transport.Register("sqs", func(ctx context.Context, _ *url.URL) (transport.Transport, error) {
		memory, err := transport.Open(ctx, "mem://")
		return amazon{memory}, err
	})
}

func at(transportURL string) func() bus.Config {
	return func() bus.Config {
		c := config()
		c.TransportURL = transportURL
		return c
	}
}

func TestTopicsOnAWSAreSNS(t *testing.T) {
	runWith(t, at("sqs://"), func(f *fixture) {
		f.sent(f.bus.Send(f.Context(), "orders", Order{}))
		f.sent(f.bus.Publish(f.Context(), "placed", Order{}))
		f.wantMetric(1, "messaging.client.sent.messages", "messaging.system=aws_sqs", "server.address=::1", "server.port=4566")
		f.wantMetric(1, "messaging.client.sent.messages", "messaging.system=aws.sns", "server.address=sns.example")
		f.wantMetric(1, "claimbus.send.unheard", "messaging.system=aws.sns")
	})
}

func TestTheServerComesFromTheURL(t *testing.T) {
	runWith(t, at("amqp://user:secret@127.0.0.1:5673/vhost"), func(f *fixture) {
		ep := f.endpoint("orders", func(context.Context, *bus.Message[Order]) error { return nil })
		f.sent(f.bus.Send(f.Context(), "orders", Order{}))
		f.runFor(f.Context(), time.Second, ep)
		for _, name := range []string{"send orders", "process orders"} {
			if got := f.named(name)[0].Attributes(); !has(got, "server.address=127.0.0.1", "server.port=5673") {
				f.Errorf("%s has %v", name, got)
			}
		}
	})
}

// rows is an outbox.
type rows []bus.Staged

func (*rows) Check() error { return nil }

func (r *rows) Put(_ context.Context, m bus.Staged) error {
	*r = append(*r, m)
	return nil
}

func TestAnOutboxRowIsNotASentMessage(t *testing.T) {
	run(t, func(f *fixture) {
		var outbox rows
		for range 3 {
			f.sent(f.bus.Send(f.bus.Via(f.Context(), &outbox), "orders", Order{}))
		}
		committed := outbox[0]
		f.sent(f.bus.Forward(f.Context(), committed.To, &committed.Envelope).Wait(f.Context()))
		time.Sleep(time.Second)
		f.wantMetric(0, "messaging.client.sent.messages")
		f.wantMetric(3, "claimbus.outbox.staged", "messaging.destination.name=orders")
		f.wantMetric(1, "claimbus.send.forwarded")
		if got := f.named("send orders")[0].Attributes(); !has(got, "claimbus.staged=true") {
			f.Errorf("got %v", got)
		}
	})
}

func TestArchivedEventsAreCounted(t *testing.T) {
	type Other struct{ Name string }
	run(t, func(f *fixture) {
		ep := f.endpoint("mail", func(context.Context, *bus.Message[Order]) error { return nil }, "placed")
		f.sent(f.bus.Publish(f.Context(), "placed", Other{}))
		f.runFor(f.Context(), time.Minute, ep)
		f.wantMetric(1, "claimbus.endpoint.archived", "messaging.destination.name=mail")
	})
}
