package bus

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/claimbus/claimbus/bus/internal/wire"
)

// Message is what a handler gets.
type Message[T any] struct {
	// ID is the same on every retry, redelivery and replay.
	ID   string
	Body T
	// Attempt counts from 1. An outage or a shutdown does not raise it.
	Attempt int
	// Headers are the sender's, without the bus's own.
	Headers map[string]string
	// Type is the body's name on the wire, and empty if its sender gave none.
	Type string
	// Topic is where it was published, and empty for a command.
	Topic string
	// Sent is when it was first sent, and zero if other software did not say.
	Sent time.Time
	// Group is what its sender passed to [WithGroup].
	Group string
	// CorrelationID and ReplyTo are the broker's properties of those names, or
	// what a resolver found in another library's envelope.
	CorrelationID, ReplyTo string
	// Anonymous says that it came with no ID. Its ID was made up on receipt, so
	// a duplicate of it has another.
	Anonymous bool

	handling *handling // nil unless it can be replied to
}

// Handle makes fn the endpoint's handler for messages of type T. Call it before
// [Endpoint.Run], which reports any conflict.
//
// Returning nil acknowledges the message. An error or a panic retries it; see
// [Permanent], [Unavailable] and [HandBack] for the other outcomes. A message may
// be handled more than once. If T is any or map[string]any, fn takes every
// message that has no other handler.
func Handle[T any](ep *Endpoint, fn func(ctx context.Context, m *Message[T]) error, options ...HandleOption) {
	t := reflect.TypeFor[T]()
	h := newHandler(t, fn, func(ctx context.Context, p wire.Payload, body *T) error { return p.Decode(ctx, body) })
	h.takesAll = t == reflect.TypeFor[any]() || t == reflect.TypeFor[map[string]any]()
	ep.register(h, options)
}

// HandleRaw makes fn the handler for every message that has no other. The body
// is what the sender's serializer wrote, with any Blob in it.
func HandleRaw(ep *Endpoint, fn func(ctx context.Context, m *Message[[]byte]) error, options ...HandleOption) {
	h := newHandler(reflect.TypeFor[[]byte](), fn, func(ctx context.Context, p wire.Payload, body *[]byte) (err error) {
		*body, err = p.Bytes(ctx)
		return err
	})
	h.takesAll = true
	ep.register(h, options)
}

// HandleOption changes which messages a handler gets.
type HandleOption func(*handler)

// Alias lets the handler take other type names too, such as what its type was
// called before. A handler that would take every message takes only these.
func Alias(names ...string) HandleOption {
	return func(h *handler) { h.aliases = append(h.aliases, names...) }
}

// OnTopic subscribes the endpoint to a topic, and gives the handler only that
// topic's events. So two topics can each have a type of the same name.
func OnTopic(topic string) HandleOption {
	return func(h *handler) { h.topics = append(h.topics, topic) }
}

// handler hides its message type, so that nothing beneath it is generic.
type handler struct {
	goType   reflect.Type
	takesAll bool
	aliases  []string
	topics   []string
	decode   func(context.Context, wire.Payload) (runFunc, error) // nil if the user's function is
}

type runFunc func(context.Context, *Incoming, *item) error

// item is a decoded message, or one of a batch.
type item struct {
	id, kind string
	run      runFunc
}

func newHandler[T any](t reflect.Type, fn func(context.Context, *Message[T]) error, decode func(context.Context, wire.Payload, *T) error) *handler {
	h := &handler{goType: t}
	if fn == nil {
		return h
	}
	h.decode = func(ctx context.Context, p wire.Payload) (runFunc, error) {
		m := new(Message[T])
		err := decode(ctx, p, &m.Body)
		return func(ctx context.Context, in *Incoming, it *item) error {
			m.ID = it.id
			m.Type = it.kind
			m.Attempt = in.Attempt
			m.Headers = in.Headers
			m.Topic = in.Topic
			m.Sent = in.Sent
			m.Anonymous = in.Anonymous
			m.Group = in.Group
			m.CorrelationID = in.CorrelationID
			m.ReplyTo = in.ReplyTo
			if in.ReplyTo != "" {
				m.handling = in.handling
			}
			return fn(ctx, m)
		}, err
	}
	return h
}

func (h *handler) isRaw() bool { return h.takesAll && h.goType.Kind() == reflect.Slice }

// names returns the type names that h takes, or none if it takes every message.
func (h *handler) names() (names []string, err error) {
	switch {
	case h.decode == nil:
		return nil, errors.New("a handler is nil")
	case h.takesAll:
		return h.aliases, nil
	case h.goType.Kind() == reflect.Interface:
		return nil, fmt.Errorf("no message can be decoded into the interface %v; handle each concrete type", h.goType)
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the MessageType method of %v fails on a zero value: %v", h.goType, cause)
		}
	}()
	return append([]string{nameOf(h.goType)}, h.aliases...), nil
}

func (ep *Endpoint) register(h *handler, options []HandleOption) {
	for _, option := range options {
		option(h)
	}
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if ep.running {
		panic("bus: a handler was added to the running endpoint " + ep.queue)
	}
	if len(h.topics) == 0 {
		ep.invalid = errors.Join(ep.invalid, ep.handlers.add(anywhere, h))
	}
	for _, topic := range h.topics {
		name, err := ep.addTopic(topic)
		if err == nil {
			err = ep.handlers.add(name, h)
		}
		ep.invalid = errors.Join(ep.invalid, err)
	}
}
