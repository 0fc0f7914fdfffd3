package awssqs

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
)

// Attribute is a message attribute. It unmarshals from a Lambda event's JSON.
type Attribute struct {
	StringValue string `json:"stringValue"` // of the types String and Number
	BinaryValue []byte `json:"binaryValue"`
}

// Decode turns an SQS message, such as a record of a Lambda event, into an
// envelope. It unwraps an SNS notification. Another sender's message has
// messageID as its ID, and its attributes as headers.
//
// With an error, the envelope holds the body and the attributes as they came.
func Decode(messageID, body string, attributes map[string]Attribute) (transport.Envelope, error) {
	m := wireMessage{body: body, attributes: make(map[string]string, len(attributes))}
	for name, a := range attributes {
		m.attributes[name] = cmp.Or(a.StringValue, string(a.BinaryValue))
	}
	e, _, err := decode(messageID, m)
	return e, err
}

// decode undoes encode.
func decode(messageID string, m wireMessage) (e transport.Envelope, due time.Time, err error) {
	if _, ours := m.attributes[layoutAttribute]; !ours {
		messageID, m = unwrapSNS(messageID, m)
	}
	if layout, ours := m.attributes[layoutAttribute]; ours {
		e, due, err = decodeLayout(layout, m)
	} else {
		e, err = decodeForeign(messageID, m)
	}
	if err != nil {
		return transport.Envelope{ID: messageID, Headers: m.attributes, Body: []byte(m.body)}, time.Time{}, fmt.Errorf("sqs: %w", err)
	}
	return e, due, nil
}

// decodeForeign reads another sender's message, which may be one whole frame.
func decodeForeign(messageID string, m wireMessage) (transport.Envelope, error) {
	e, _, err := transport.UnframeText(m.body)
	addAttributes(&e, m.attributes)
	e.ID = cmp.Or(e.ID, messageID)
	return e, err
}

func decodeLayout(layout string, m wireMessage) (e transport.Envelope, due time.Time, err error) {
	fields := map[string]string{}
	for field := range strings.FieldsSeq(layout) {
		name, value, _ := strings.Cut(field, "=")
		fields[name] = value
	}
	switch version, _ := strconv.Atoi(fields["v"]); {
	case version > layoutVersion:
		return e, due, fmt.Errorf("message layout %d: %w", version, transport.ErrNewerFormat)
	case version < 1:
		return e, due, fmt.Errorf("attribute %q names no layout", layoutAttribute)
	}
	if rest, ok := fields["rest"]; ok {
		e, err = unframe(rest)
		if err != nil {
			return e, due, fmt.Errorf("read the headers: %w", err)
		}
	}
	addAttributes(&e, m.attributes)
	if fields["body"] == "framed" {
		inner, err := unframe(m.body)
		if err != nil {
			return e, due, fmt.Errorf("read the body: %w", err)
		}
		e.Body = inner.Body
	} else {
		e.Body = []byte(m.body)
	}
	if millis, err := strconv.ParseInt(fields["due"], 10, 64); err == nil {
		due = time.UnixMilli(millis)
	}
	return e, due, nil
}

func unframe(text string) (transport.Envelope, error) {
	e, framed, err := transport.UnframeText(text)
	if !framed {
		return e, errors.New("not a frame")
	}
	return e, err
}

func addAttributes(e *transport.Envelope, attributes map[string]string) {
	for name, value := range attributes {
		switch name {
		case layoutAttribute:
		case idAttribute:
			e.ID = value
		case typeAttribute:
			e.Type = value
		case contentTypeAttribute:
			e.ContentType = value
		default:
			if e.Headers == nil {
				e.Headers = make(map[string]string, len(attributes))
			}
			e.Headers[name] = value
		}
	}
}

// unwrapSNS takes a message out of the JSON that SNS puts round it when raw
// delivery is off. Anything else passes unchanged.
func unwrapSNS(messageID string, m wireMessage) (string, wireMessage) {
	var n struct {
		Type, TopicArn, MessageID string
		Message                   *string
		MessageAttributes         map[string]struct{ Type, Value string }
	}
	if !strings.Contains(m.body, `"TopicArn"`) || json.Unmarshal([]byte(m.body), &n) != nil ||
		n.Type != "Notification" || n.TopicArn == "" || n.Message == nil {
		return messageID, m
	}
	inner := wireMessage{body: *n.Message, attributes: map[string]string{}}
	maps.Copy(inner.attributes, m.attributes)
	for name, a := range n.MessageAttributes {
		inner.attributes[name] = a.Value
		if strings.HasPrefix(a.Type, "Binary") {
			if raw, err := base64.StdEncoding.DecodeString(a.Value); err == nil {
				inner.attributes[name] = string(raw)
			}
		}
	}
	return cmp.Or(n.MessageID, messageID), inner
}
