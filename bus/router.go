package bus

import (
	"context"
	"errors"
	"fmt"

	"github.com/claimbus/claimbus/bus/internal/delivery"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/databus"
)

// router finds a message's handler. It has a table for each topic that has
// handlers of its own, and one under anywhere for the others.
type router map[string]*handlerTable

const anywhere = ""

type handlerTable struct {
	byName   map[string]*handler
	typed    []*handler // each once, whatever its names
	fallback *handler
}

func (r router) add(topic string, h *handler) error {
	names, err := h.names()
	if err != nil {
		return err
	}
	if r[topic] == nil {
		r[topic] = &handlerTable{byName: map[string]*handler{}}
	}
	table := r[topic]
	if len(names) == 0 {
		if table.fallback != nil {
			return errors.New("it has two handlers that each take every message")
		}
		table.fallback = h
		return nil
	}
	for _, name := range names {
		if other := table.byName[name]; other != nil && other != h {
			return fmt.Errorf("the handlers for %v and %v both take the type name %q; give one type a MessageType method, or bind each with OnTopic",
				other.goType, h.goType, name)
		}
		table.byName[name] = h
	}
	table.typed = append(table.typed, h)
	return nil
}

// find prefers a handler for the type to a fallback, and of each, the topic's own.
func (r router) find(topic, kind string) (*handler, error) {
	if h := r.named(topic, kind); h != nil {
		return h, nil
	}
	if h := r.fallback(topic); h != nil {
		return h, nil
	}
	for _, table := range [...]*handlerTable{r[topic], r[anywhere]} {
		if kind == "" && table != nil && len(table.typed) == 1 {
			return table.typed[0], nil
		}
	}
	return nil, fmt.Errorf("%w for the message type %q", delivery.ErrNoHandler, kind)
}

func (r router) named(topic, kind string) *handler {
	for _, table := range [...]*handlerTable{r[topic], r[anywhere]} {
		if table != nil && table.byName[kind] != nil {
			return table.byName[kind]
		}
	}
	return nil
}

func (r router) fallback(topic string) *handler {
	for _, table := range [...]*handlerTable{r[topic], r[anywhere]} {
		if table != nil && table.fallback != nil {
			return table.fallback
		}
	}
	return nil
}

// decode decodes a message for its handler. One that has the handler's type
// name, and nothing else in common with that type, is some other type.
func (r router) decode(ctx context.Context, topic string, m wire.Item) (item, error) {
	h, err := r.find(topic, m.Type)
	if err != nil {
		return item{}, err
	}
	run, err := h.decode(ctx, m.Body)
	if errors.Is(err, databus.ErrWrongType) {
		fallback := r.fallback(topic)
		if fallback == nil {
			return item{}, fmt.Errorf("%w for this message of the type %q: %w", delivery.ErrNoHandler, m.Type, err)
		}
		run, err = fallback.decode(ctx, m.Body)
	}
	return item{id: m.ID, kind: m.Type, run: run}, err
}
