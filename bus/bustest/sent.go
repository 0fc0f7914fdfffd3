package bustest

import (
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
)

// Message is one that was sent, decoded as its receiver would decode it.
type Message[T any] struct {
	ID      string
	Body    T
	Headers map[string]string
	Delay   time.Duration
	// These are as in [bus.Message].
	Group, CorrelationID string
}

// Sent returns the commands of type T that have reached a queue, with those in
// batches, in order. A retried handler sends again, under the same IDs.
func Sent[T any](h *Harness, queue string) []Message[T] {
	h.t.Helper()
	return sentTo[T](h, transport.Address{Name: queue})
}

// Published is [Sent] for the events of a topic, with or without subscribers.
func Published[T any](h *Harness, topic string) []Message[T] {
	h.t.Helper()
	return sentTo[T](h, transport.Address{Name: topic, Topic: true})
}

func sentTo[T any](h *Harness, to transport.Address) (messages []Message[T]) {
	h.t.Helper()
	ctx, want := h.t.Context(), bus.TypeName(new(T))
	for _, e := range h.broker.sentTo(to) {
		if e.Type != want && e.Type != wire.BatchType {
			continue
		}
		body, err := h.Bus.DataBus().Fetch(ctx, &e)
		h.must(err)
		items := []wire.Item{{ID: e.ID, Type: e.Type, Body: body}}
		if e.Type == wire.BatchType {
			items, err = wire.SplitBatch(ctx, h.Bus.DataBus(), e.ID, body)
			h.must(err)
		}
		for _, item := range items {
			if item.Type != want {
				continue
			}
			m := Message[T]{
				ID: item.ID, Headers: wire.UserHeaders(e.Headers),
				Group: e.Headers[transport.GroupHeader], CorrelationID: e.Headers[transport.CorrelationHeader],
			}
			if state := wire.Read(e.Headers); !state.Due.IsZero() {
				m.Delay = state.Due.Sub(state.Sent)
			}
			h.must(item.Body.Decode(ctx, &m.Body))
			messages = append(messages, m)
		}
	}
	return messages
}
