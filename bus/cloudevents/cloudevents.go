// Package cloudevents lets an endpoint handle CloudEvents, in structured and in
// binary mode. A handler takes an event's data, and is chosen by its type.
//
//	b, err := bus.Open(ctx, bus.Config{Resolvers: []transport.Resolver{cloudevents.Resolver{}}, ...})
//	...
//	bus.Handle(ep, onOrder, bus.Alias("com.example.order.placed"))
//
// Whatever mode and binding an event came in, each of its attributes is among
// the message's headers as "ce-" and its name, such as "ce-subject".
package cloudevents

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus/internal/foreign"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
)

const headerPrefix = "ce-"

// Resolver reads CloudEvents 1.0 and 0.3, and leaves all other messages as they
// are. A batch, or an event in a format other than JSON, is a dead letter.
type Resolver struct{}

var (
	_ transport.Resolver  = Resolver{}
	_ transport.Unwrapper = Resolver{}
)

// event is what the two modes have in common.
type event struct {
	attributes map[string]string
	data       []byte // nil if it has none
	mediaType  string // of data; empty if the sender did not say
}

// Resolve implements [transport.Resolver].
func (r Resolver) Resolve(ctx context.Context, e *transport.Envelope, maxSize int64) ([]byte, error) {
	return foreign.Resolve(ctx, r, e, maxSize)
}

// Unwrap implements [transport.Unwrapper].
func (Resolver) Unwrap(e *transport.Envelope) (*transport.Unwrapped, error) {
	ev, err := read(e)
	if ev != nil {
		err = ev.check()
	}
	if err != nil {
		return nil, fmt.Errorf("cloudevents: %w", err)
	}
	if ev == nil {
		return nil, nil
	}
	headers := make(map[string]string, len(ev.attributes))
	for name, value := range ev.attributes {
		headers[headerPrefix+name] = value
	}
	return &transport.Unwrapped{
		ID:            messageID(ev.attributes["source"], ev.attributes["id"]),
		Types:         []string{ev.attributes["type"]},
		Sent:          parseTime(ev.attributes["time"]),
		CorrelationID: ev.attributes["correlationid"],
		Headers:       headers,
		Body:          ev.body,
	}, nil
}

var errBatch = errors.New("the message is a batch, and events are read one to a message; have the producer send them singly")

// read returns nil if e is not an event.
func read(e *transport.Envelope) (*event, error) {
	mediaType, body := foreign.MediaType(e), foreign.TrimBOM(e.Body)
	switch {
	case strings.HasPrefix(mediaType, "application/cloudevents-batch"):
		return nil, errBatch
	case mediaType == "application/cloudevents+json":
		return readStructured(body)
	case foreign.CloudEvents.Labels(mediaType):
		return nil, fmt.Errorf("the event format is %.100q, and only JSON is read", mediaType)
	}
	if ev := readBinary(e); ev != nil {
		return ev, nil
	}
	if foreign.CloudEvents.Fits(body) {
		return readStructured(body)
	}
	if isBatch(body) {
		return nil, errBatch
	}
	return nil, nil
}

func (ev *event) check() error {
	for _, name := range []string{"specversion", "id", "source", "type"} {
		if ev.attributes[name] == "" {
			return fmt.Errorf("the event has no %q attribute", name)
		}
	}
	if version := ev.attributes["specversion"]; version != "0.3" && !strings.HasPrefix(version, "1.") {
		return fmt.Errorf("the event's specversion is %.20q, and only 1.0 and 0.3 are read", version)
	}
	return nil
}

// messageID is the same only for events that have the same source and id.
func messageID(source, id string) string {
	if strings.Contains(source, "#") { // so it would not show where the source ends
		return databus.MessageUUID(fmt.Sprintf("%q %q", source, id)).String()
	}
	return foreign.ShortID(source + "#" + id)
}

// parseTime returns zero for a time that it cannot read, which the handler still
// has as a header.
func parseTime(text string) time.Time {
	if millis, err := strconv.ParseInt(text, 10, 64); err == nil { // an AMQP timestamp, sent as a number
		return time.UnixMilli(millis).UTC()
	}
	t, _ := foreign.ParseTime(text)
	return t
}
