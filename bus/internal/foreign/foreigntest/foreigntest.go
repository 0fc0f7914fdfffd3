// Package foreigntest puts other software's messages before an endpoint.
package foreigntest

import (
	"bytes"
	"compress/gzip"
	"context"
	"log/slog"
	"maps"
	"strings"
	"testing"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/bustest"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/ledger"
)

// Queue is where [Put] puts messages.
const Queue = "inbound"

// With returns the settings of a quiet bus that has these resolvers.
func With(resolvers ...transport.Resolver) bus.Config {
	return bus.Config{Resolvers: resolvers, Logger: slog.New(slog.DiscardHandler)}
}

// Put starts the endpoints, and gives the broker e as other software would. It
// does not wait for a handler.
func Put(t *testing.T, h *bustest.Harness, e transport.Envelope) {
	t.Helper()
	h.Advance(0)
	if err := send(t.Context(), h.Bus, Queue, e); err != nil {
		t.Fatal(err)
	}
}

// Produce puts a bare body in a queue, for an example. It panics if it cannot.
func Produce(ctx context.Context, b *bus.Bus, queue, body string) {
	if err := send(ctx, b, queue, transport.Envelope{Body: []byte(body)}); err != nil {
		panic(err)
	}
}

func send(ctx context.Context, b *bus.Bus, queue string, e transport.Envelope) error {
	if err := b.Transport().Declare(ctx, queue, nil); err != nil {
		return err
	}
	errs := make([]error, 1)
	b.Transport().Send(ctx, transport.Address{Name: queue}, []transport.Outgoing{{Envelope: e}}, errs)
	return errs[0]
}

// Gzipped returns e as a producer that compresses would send it.
func Gzipped(e transport.Envelope) transport.Envelope {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(e.Body) // a buffer takes all
	_ = w.Close()
	e.Body = packed.Bytes()
	e.Headers = maps.Collect(maps.All(e.Headers))
	e.Headers[transport.EncodingHeader] = "gzip"
	return e
}

// Outcome is what became of one message.
type Outcome[T any] struct {
	messages []bus.Message[T]
	letters  []ledger.Letter
}

// Deliver puts e before an endpoint whose only handler takes a T.
func Deliver[T any](t *testing.T, config bus.Config, e transport.Envelope, options ...bus.HandleOption) (o Outcome[T]) {
	t.Helper()
	bustest.RunWith(t, config, func(t *testing.T, h *bustest.Harness) {
		bus.Handle(h.Endpoint(Queue, bus.EndpointConfig{}), o.record, options...)
		Put(t, h, e)
		h.Settle()
		o.letters = h.DeadLetters()
	})
	return o
}

// DeliverRaw is [Deliver] for a raw handler.
func DeliverRaw(t *testing.T, config bus.Config, e transport.Envelope) (o Outcome[[]byte]) {
	t.Helper()
	bustest.RunWith(t, config, func(t *testing.T, h *bustest.Harness) {
		bus.HandleRaw(h.Endpoint(Queue, bus.EndpointConfig{}), o.record)
		Put(t, h, e)
		h.Settle()
		o.letters = h.DeadLetters()
	})
	return o
}

func (o *Outcome[T]) record(_ context.Context, m *bus.Message[T]) error {
	o.messages = append(o.messages, *m)
	return nil
}

// Handled returns the message, which must have reached the handler once.
func (o Outcome[T]) Handled(t *testing.T) bus.Message[T] {
	t.Helper()
	if len(o.messages) != 1 || len(o.letters) > 0 {
		t.Fatalf("the handler got %+v, and the dead letters are %+v", o.messages, o.letters)
	}
	return o.messages[0]
}

// Dead returns the dead letter, whose error must say cause. The handler must not
// have run.
func (o Outcome[T]) Dead(t *testing.T, cause string) ledger.Letter {
	t.Helper()
	if len(o.messages) > 0 || len(o.letters) != 1 || !strings.Contains(o.letters[0].Error, cause) {
		t.Fatalf("want a dead letter that says %q; the handler got %+v, and the dead letters are %+v", cause, o.messages, o.letters)
	}
	return o.letters[0]
}
