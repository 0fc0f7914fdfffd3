package servicebus

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
	"github.com/claimbus/claimbus/bus/transport"
)

// The properties of a message. docs/drivers/servicebus.md describes the layout.
const (
	layoutProperty = "claimbus"
	idProperty     = "claimbus-id"
	nativeLayout   = "v=1"
	framedLayout   = "v=1 body=framed"

	// maxNativeHeaders is well under the service's 32 KB for one property and 64
	// KB for all, even in a batch, which repeats those of its first message.
	maxNativeHeaders = 15 << 10
	headerOverhead   = 10 // the types and lengths of a name and a value
	// fixedOverhead covers the rest of a message, and of the batch round it.
	fixedOverhead = 512

	// maxMirrored is the longest header that is also set as a property. With three
	// of them beside the most native headers, a batch stays under the 64 KB.
	maxMirrored  = 4 << 10
	maxSessionID = 128
)

// reservedProperties cannot name a header.
var reservedProperties = []string{"", layoutProperty, idProperty, reasonProperty, descriptionProperty}

func headerSize(e *transport.Envelope) int {
	n := len(e.ID) + len(e.Type) + len(e.ContentType)
	for name, value := range e.Headers {
		n += len(name) + len(value) + headerOverhead
	}
	return n
}

// Size implements [transport.Transport].
func (t *Transport) Size(_ transport.Address, e *transport.Envelope) int { return size(e) }

func size(e *transport.Envelope) int {
	headers := headerSize(e)
	mirrored := 0
	if sessionID(e) == nil {
		mirrored = noGroupSize + headerOverhead
	}
	for _, property := range []*string{mirror(e, transport.CorrelationHeader), mirror(e, transport.ReplyToHeader), sessionID(e)} {
		if property != nil {
			mirrored += len(*property) + headerOverhead
		}
	}
	return fixedOverhead + len(e.Body) + headers + min(headers, maxNativeHeaders) + 2*mirrored
}

// mirror is a header's value for the property that it stands for, or nil if a
// property cannot hold it whole.
func mirror(e *transport.Envelope, header string) *string {
	value := e.Headers[header]
	if value == "" || len(value) > maxMirrored || !utf8.ValidString(value) {
		return nil
	}
	return &value
}

// sessionID stands for e's group. One that the property cannot hold gets a digest,
// which keeps its messages together all the same.
func sessionID(e *transport.Envelope) *string {
	group := e.Headers[transport.GroupHeader]
	switch {
	case group == "":
		return nil
	case len(group) > maxSessionID || !utf8.ValidString(group) || groupOf(group) == "":
		return new(cloudqueue.Digest(group))
	}
	return &group
}

// fitsProperties reports whether AMQP's strings and symbols can hold e's headers.
func fitsProperties(e *transport.Envelope) bool {
	for name, value := range e.Headers {
		if !utf8.ValidString(name) || !utf8.ValidString(value) || slices.Contains(reservedProperties, name) {
			return false
		}
	}
	return headerSize(e) <= maxNativeHeaders && utf8.ValidString(e.ID) && utf8.ValidString(e.Type) &&
		!strings.ContainsFunc(e.ContentType, func(r rune) bool { return r < ' ' || r > '~' })
}

func encode(m *transport.Outgoing) *azservicebus.Message {
	// Duplicate detection goes by MessageID, so a retry must have its own.
	out := &azservicebus.Message{
		MessageID:     new(cloudqueue.DeduplicationID(m)),
		CorrelationID: mirror(&m.Envelope, transport.CorrelationHeader),
		ReplyTo:       mirror(&m.Envelope, transport.ReplyToHeader),
		SessionID:     sessionID(&m.Envelope),
	}
	if m.Delay > 0 {
		out.ScheduledEnqueueTime = new(time.Now().Add(m.Delay))
	}
	if !fitsProperties(&m.Envelope) {
		out.Body = transport.Frame(&m.Envelope)
		out.ApplicationProperties = map[string]any{layoutProperty: framedLayout}
		return out
	}
	out.Body = m.Body
	out.ApplicationProperties = map[string]any{layoutProperty: nativeLayout, idProperty: m.ID}
	for name, value := range m.Headers {
		out.ApplicationProperties[name] = value
	}
	if m.Type != "" {
		out.Subject = &m.Type
	}
	if m.ContentType != "" {
		out.ContentType = &m.ContentType
	}
	return out
}

// decode undoes encode. With an error, the envelope holds the message as it came.
func decode(m *azservicebus.ReceivedMessage) (transport.Envelope, error) {
	// The SDK's own fields leave out an ID that is a number, a UUID or bytes.
	properties := cloudqueue.Value(m.RawAMQPMessage.Properties)
	e, err := decodeLayout(m, propertyText(properties.MessageID))
	for header, value := range map[string]string{
		transport.CorrelationHeader: propertyText(properties.CorrelationID),
		transport.ReplyToHeader:     cloudqueue.Value(properties.ReplyTo),
		transport.GroupHeader:       groupOf(cloudqueue.Value(properties.GroupID)),
		transport.EncodingHeader:    cloudqueue.Value(properties.ContentEncoding),
	} {
		if _, has := e.Headers[header]; has || value == "" {
			continue
		}
		if e.Headers == nil {
			e.Headers = map[string]string{}
		}
		e.Headers[header] = value
	}
	return e, err
}

func decodeLayout(m *azservicebus.ReceivedMessage, messageID string) (transport.Envelope, error) {
	e := transport.Envelope{ID: messageID, Type: cloudqueue.Value(m.Subject), ContentType: cloudqueue.Value(m.ContentType)}
	var err error
	e.Body, err = body(m)
	layoutValue, ours := m.ApplicationProperties[layoutProperty]
	layout := propertyText(layoutValue)
	native := err == nil && layout == nativeLayout
	for name, value := range m.ApplicationProperties {
		if native && (name == layoutProperty || name == idProperty) {
			continue
		}
		if e.Headers == nil {
			e.Headers = make(map[string]string, len(m.ApplicationProperties))
		}
		e.Headers[name] = propertyText(value)
	}
	switch {
	case err != nil || !ours:
		return e, err
	case native:
		e.ID = propertyText(m.ApplicationProperties[idProperty])
		return e, nil
	case layout == framedLayout:
		inner, framed, err := transport.Unframe(e.Body)
		if !framed {
			err = errors.New("the body is not a frame")
		}
		if err != nil {
			return e, err
		}
		return inner, nil
	}
	versionField, _, _ := strings.Cut(layout, " ")
	if version, _ := strconv.Atoi(strings.TrimPrefix(versionField, "v=")); version > 1 {
		return e, fmt.Errorf("message layout %d: %w", version, transport.ErrNewerFormat)
	}
	return e, fmt.Errorf("property %q names no layout", layoutProperty)
}

// body also reads what the SDK gives as empty: the bodies of JMS and other AMQP
// senders, in a value or in several sections.
func body(m *azservicebus.ReceivedMessage) ([]byte, error) {
	raw := m.RawAMQPMessage.Body
	switch value := raw.Value.(type) {
	case string:
		return []byte(value), nil
	case []byte:
		return value, nil
	case nil:
		if len(raw.Sequence) > 0 {
			return fmt.Append(nil, raw.Sequence), errors.New("the body is an AMQP sequence, not bytes or text")
		}
	default:
		return fmt.Append(nil, value), fmt.Errorf("the body is an AMQP value of type %T, not bytes or text", value)
	}
	if len(raw.Data) == 1 {
		return raw.Data[0], nil
	}
	return slices.Concat(raw.Data...), nil
}

func propertyText(value any) string {
	switch value := value.(type) {
	case nil:
		return ""
	case string:
		return value
	case []byte:
		return string(value)
	case time.Time:
		return value.UTC().Format(time.RFC3339Nano)
	}
	return fmt.Sprint(value)
}
