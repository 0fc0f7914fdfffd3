package cloudevents

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/claimbus/claimbus/bus/internal/foreign"
	"github.com/claimbus/claimbus/bus/transport"
)

// bindingPrefixes start an attribute's header: in HTTP and RabbitMQ, in Kafka,
// and in the two spellings of AMQP 1.0.
var bindingPrefixes = []string{headerPrefix, "ce_", "cloudevents_", "cloudevents:"}

// readBinary reads an event whose attributes are headers. It returns nil if e
// is not one.
func readBinary(e *transport.Envelope) *event {
	i := slices.IndexFunc(bindingPrefixes, func(prefix string) bool { return foreign.Header(e.Headers, prefix+"specversion") != "" })
	if i < 0 {
		return nil
	}
	prefix := bindingPrefixes[i]
	attributes := map[string]string{}
	for _, header := range slices.Sorted(maps.Keys(e.Headers)) {
		if name, ok := strings.CutPrefix(strings.ToLower(header), prefix); ok {
			attributes[name] = e.Headers[header]
		}
	}
	// HTTP percent-encodes values, and RabbitMQ's binding, under the same names,
	// does not. Only HTTP has the content type as a header, or a "%" in a time.
	contentTypeHeader := foreign.Header(e.Headers, "Content-Type")
	if prefix == headerPrefix && (contentTypeHeader != "" || strings.Contains(attributes["time"], "%")) {
		percentDecode(attributes)
	}

	contentType := cmp.Or(attributes["datacontenttype"], e.ContentType, contentTypeHeader)
	if contentType != "" {
		attributes["datacontenttype"] = contentType
	}
	ev := &event{attributes: attributes, mediaType: foreign.BareMediaType(contentType)}
	if len(e.Body) > 0 {
		ev.data = e.Body
	}
	return ev
}

func percentDecode(attributes map[string]string) {
	for name, value := range attributes {
		if decoded, err := url.PathUnescape(value); err == nil { // or it was not encoded
			attributes[name] = decoded
		}
	}
}

// readStructured reads an event in the JSON format.
func readStructured(body []byte) (*event, error) {
	members, err := foreign.Members(body)
	if err != nil {
		if isBatch(body) {
			return nil, errBatch
		}
		return nil, fmt.Errorf("the event cannot be read: %w", err)
	}
	ev := &event{attributes: map[string]string{}}
	for _, m := range members {
		name := strings.ToLower(m.Name)
		if name != "data" && name != "data_base64" && m.Value.Kind() != 'n' {
			ev.attributes[name] = foreign.Text(m.Value)
		}
	}
	ev.mediaType = foreign.BareMediaType(ev.attributes["datacontenttype"])

	data, encoded := members.Get("data"), members.Get("data_base64")
	if data != nil && encoded != nil {
		return nil, errors.New(`the event has both "data" and "data_base64"`)
	}
	if data != nil && strings.EqualFold(ev.attributes["datacontentencoding"], "base64") { // version 0.3
		encoded = data
		data = nil
	}
	switch {
	case encoded != nil:
		ev.data, err = base64.StdEncoding.DecodeString(foreign.Text(encoded))
		if err != nil || encoded.Kind() != '"' {
			return nil, errors.New("the event's binary data is not base64")
		}
	case data.Kind() == '"' && ev.mediaType != "" && !isJSON(ev.mediaType):
		ev.data = []byte(foreign.Text(data))
	case data != nil:
		ev.data = data
		ev.mediaType = jsonType
	}
	return ev, nil
}

// isBatch reports whether body is an array that starts with an event.
func isBatch(body []byte) bool {
	dec := jsontext.NewDecoder(bytes.NewBuffer(body))
	if start, err := dec.ReadToken(); err != nil || start.Kind() != '[' {
		return false
	}
	first, err := dec.ReadValue()
	return err == nil && foreign.CloudEvents.Fits(first)
}
