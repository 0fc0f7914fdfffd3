package cloudevents

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/claimbus/claimbus/bus/internal/foreign"
	"github.com/claimbus/claimbus/bus/transport"
)

const jsonType = "application/json"

func isJSON(mediaType string) bool {
	return strings.HasSuffix(mediaType, "/json") || strings.HasSuffix(mediaType, "+json")
}

// body implements [transport.Unwrapped.Body].
func (ev *event) body(_ context.Context, t reflect.Type, maxSize int64) ([]byte, string, error) {
	body, contentType, err := ev.dataFor(foreign.Deref(t))
	if err == nil && int64(len(body)) > maxSize {
		err = fmt.Errorf("%w: the event's data is over MaxMemory", transport.ErrTooLarge)
	}
	if err != nil {
		return nil, "", fmt.Errorf("cloudevents: %w", err)
	}
	return body, contentType, nil
}

func (ev *event) dataFor(t reflect.Type) (data []byte, contentType string, err error) {
	switch {
	case t == nil:
		return ev.data, ev.mediaType, nil
	case ev.data == nil:
		return ev.noData(t)
	case isJSON(ev.mediaType):
		return ev.data, jsonType, nil
	case foreign.HoldsContent(t):
		data, err := foreign.AppendContent(nil, ev.data, t)
		if err != nil {
			return nil, "", fmt.Errorf("the event's data: %w", err)
		}
		return data, jsonType, nil
	}
	return ev.data, ev.mediaType, nil // for the serializer of that content type
}

// noData lets an event with no data through only to a type that expects none,
// so that no handler takes an empty value for the event.
func (ev *event) noData(t reflect.Type) ([]byte, string, error) {
	switch {
	case t.Kind() == reflect.Interface || t == reflect.TypeFor[map[string]any]() || t.Kind() == reflect.Struct && t.NumField() == 0:
		return []byte("{}"), jsonType, nil
	case ev.attributes["dataref"] != "":
		return nil, "", errors.New(`the event's data is at its "dataref", which is not fetched; a raw handler has it as the header ce-dataref`)
	}
	return nil, "", fmt.Errorf("the event has no data for %v; a struct with no fields takes such an event", t)
}
