package bus

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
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
	// Sent is when it was first sent, and zero if other software sent it.
	Sent time.Time
	// Group is what its sender passed to [WithGroup].
	Group string
	// CorrelationID and ReplyTo are the broker's properties of those names.
	CorrelationID, ReplyTo string
	// Anonymous says that it came with no ID. Its ID was made up on receipt, so
	// a duplicate of it has another.
	Anonymous bool
}

// Named is a message type that states its own name on the wire. [Handle] calls
// the method on a zero value.
type Named interface {
	MessageType() string
}

// TypeName returns the name under which a value is sent: what it states as
// [Named], or else its type's bare Go name.
func TypeName(v any) string {
	if isNil(v) {
		return ""
	}
	if named, ok := v.(Named); ok {
		return named.MessageType()
	}
	return nameOf(reflect.TypeOf(v))
}

func isNil(v any) bool {
	value := reflect.ValueOf(v)
	return v == nil || value.Kind() == reflect.Pointer && value.IsNil()
}

// packagePath matches the import path before a type argument's name.
var packagePath = regexp.MustCompile(`[^\[\], *]+\.`)

func nameOf(t reflect.Type) string {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if reflect.PointerTo(t).Implements(reflect.TypeFor[Named]()) {
		return reflect.New(t).Interface().(Named).MessageType()
	}
	if name := t.Name(); strings.Contains(name, "[") {
		return packagePath.ReplaceAllString(name, "")
	}
	return t.Name()
}

// Handle makes fn the endpoint's handler for messages of type T. Call it before
// [Endpoint.Run], which reports any conflict.
//
// Returning nil acknowledges the message. An error or a panic retries it; see
// [Permanent] and [Unavailable] for the other outcomes. A message may be
// handled more than once. If T is any or map[string]any, fn takes every message
// that has no other handler.
func Handle[T any](ep *Endpoint, fn func(ctx context.Context, m *Message[T]) error) {
	t := reflect.TypeFor[T]()
	h := newHandler(t, fn, func(ctx context.Context, p wire.Payload, body *T) error { return p.Decode(ctx, body) })
	ep.register(h, func() (err error) {
		if t == reflect.TypeFor[any]() || t == reflect.TypeFor[map[string]any]() {
			return ep.setFallback(h)
		}
		if t.Kind() == reflect.Interface {
			return fmt.Errorf("no message can be decoded into the interface %v; handle each concrete type", t)
		}
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("the MessageType method of %v fails on a zero value: %v", t, cause)
			}
		}()
		name := nameOf(t)
		if other := ep.handlers[name]; other != nil {
			return fmt.Errorf("the handlers for %v and %v both take the type name %q; give one type a MessageType method", other.goType, t, name)
		}
		ep.handlers[name] = h
		return nil
	})
}

// HandleRaw makes fn the handler for every message that has no other. The body
// is what the sender's serializer wrote, with any Blob in it.
func HandleRaw(ep *Endpoint, fn func(ctx context.Context, m *Message[[]byte]) error) {
	h := newHandler(nil, fn, func(ctx context.Context, p wire.Payload, body *[]byte) (err error) {
		*body, err = p.Bytes(ctx)
		return err
	})
	ep.register(h, func() error { return ep.setFallback(h) })
}

func (ep *Endpoint) setFallback(h *handler) error {
	if ep.fallback != nil {
		return errors.New("it has two handlers that each take every message")
	}
	ep.fallback = h
	return nil
}

// handler hides its message type, so that nothing beneath it is generic.
type handler struct {
	goType reflect.Type
	decode func(context.Context, wire.Payload) (runFunc, error)
}

type runFunc func(context.Context, *Incoming, *item) error

// item is a decoded message, or one of a batch.
type item struct {
	id, kind string
	run      runFunc
}

func newHandler[T any](t reflect.Type, fn func(context.Context, *Message[T]) error, decode func(context.Context, wire.Payload, *T) error) *handler {
	if fn == nil {
		return nil
	}
	return &handler{goType: t, decode: func(ctx context.Context, p wire.Payload) (runFunc, error) {
		m := new(Message[T])
		err := decode(ctx, p, &m.Body)
		return func(ctx context.Context, in *Incoming, it *item) error {
			m.ID, m.Type, m.Attempt, m.Headers = it.id, it.kind, in.Attempt, in.Headers
			m.Topic, m.Sent, m.Anonymous = in.Topic, in.Sent, in.Anonymous
			m.Group, m.CorrelationID, m.ReplyTo = in.Group, in.CorrelationID, in.ReplyTo
			return fn(ctx, m)
		}, err
	}}
}

func (ep *Endpoint) register(h *handler, add func() error) {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	switch {
	case ep.running:
		panic("bus: a handler was added to the running endpoint " + ep.queue)
	case h == nil:
		ep.invalid = errors.Join(ep.invalid, errors.New("a handler is nil"))
	default:
		ep.invalid = errors.Join(ep.invalid, add())
	}
}

var errNoHandler = errors.New("no handler")

func (ep *Endpoint) handlerFor(kind string) (*handler, error) {
	if h := ep.handlers[kind]; h != nil {
		return h, nil
	}
	if ep.fallback != nil {
		return ep.fallback, nil
	}
	if kind == "" && len(ep.handlers) == 1 {
		for _, only := range ep.handlers {
			return only, nil
		}
	}
	return nil, fmt.Errorf("%w for the message type %q", errNoHandler, kind)
}

// runItems is the innermost HandleFunc.
func (ep *Endpoint) runItems(ctx context.Context, in *Incoming) error {
	for i := range in.items {
		it := &in.items[i]
		if err := it.run(&cause{Context: ctx, endpoint: ep.route.Destination, id: it.id}, in, it); err != nil {
			if len(in.items) > 1 {
				return fmt.Errorf("item %d of the batch: %w", i+1, err)
			}
			return err
		}
	}
	return nil
}
