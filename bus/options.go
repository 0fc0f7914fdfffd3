package bus

import (
	"errors"
	"fmt"
	"time"

	"github.com/claimbus/claimbus/bus/internal/send"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
)

// SendOption changes one send.
type SendOption func(*Outgoing)

// WithID sets the message's ID, in place of a new UUID. Sending the same
// content under the same ID again stores no second copy of its values.
func WithID(id string) SendOption {
	return func(m *Outgoing) {
		m.ID = id
		if id == "" {
			m.invalid = errors.New("the ID is empty")
		}
	}
}

// WithHeader adds a header. Names that start with "claimbus-" are reserved.
func WithHeader(name, value string) SendOption {
	return func(m *Outgoing) {
		if m.Headers == nil {
			m.Headers = map[string]string{}
		}
		m.Headers[name] = value
	}
}

// WithDelay holds the message back for any length of time. Zero or less means now.
func WithDelay(d time.Duration) SendOption { return func(m *Outgoing) { m.Delay = d } }

// WithTTL lets endpoints drop the message unhandled once d has passed since it
// was due. Zero means never.
func WithTTL(d time.Duration) SendOption { return func(m *Outgoing) { m.TTL = d } }

// WithGroup puts the message in a group, such as one customer's. A group's
// messages reach the broker in the order of their sends, and an endpoint that is
// [EndpointConfig.Ordered] handles them one at a time, in that order.
func WithGroup(group string) SendOption { return func(m *Outgoing) { m.group = group } }

// WithCorrelationID ties the message to a conversation. Handlers get it as
// [Message.CorrelationID].
func WithCorrelationID(id string) SendOption { return func(m *Outgoing) { m.correlationID = id } }

// WithSerializer encodes this message with s. Endpoints know codec.JSON and
// codec.Raw, and others from [Config.Accept].
func WithSerializer(s codec.Serializer) SendOption { return func(m *Outgoing) { m.serializer = s } }

// WithReport fills report with what was compressed or moved.
func WithReport(report *databus.Report) SendOption { return func(m *Outgoing) { m.report = report } }

// check runs after middleware, which may have changed anything.
func (m *Outgoing) check() error {
	size := len(m.group)
	for name, value := range m.Headers {
		if name == "" || wire.Reserved(name) {
			return fmt.Errorf("the header name %.80q is empty or reserved", name)
		}
		size += len(name) + len(value)
	}
	switch {
	case m.invalid != nil:
		return m.invalid
	case isNil(m.Body):
		return errors.New("the message is nil")
	case size > MaxHeaderBytes:
		return fmt.Errorf("%w: the headers have %d bytes, and the limit is %d; put large data in the body", ErrTooLarge, size, MaxHeaderBytes)
	case len(m.ID) > MaxNameBytes || len(m.Type) > MaxNameBytes || len(m.correlationID) > MaxNameBytes:
		return fmt.Errorf("%w: an ID or a type name can have %d bytes at most", ErrTooLarge, MaxNameBytes)
	case m.Type == wire.BatchType && !m.batch:
		return fmt.Errorf("the type name %q is reserved", m.Type)
	}
	return notNegative("TTL", m.TTL)
}

// checkFor refuses what the readers of a route would not honour.
func (m *Outgoing) checkFor(route *send.Route) error {
	var unsupported string
	switch {
	case !route.ReadByOthers:
		return nil
	case m.batch && route.Foreign:
		unsupported = "cannot take a batch apart; send each item"
	case m.TTL > 0:
		unsupported = "would ignore WithTTL"
	case m.Delay > 0 && m.To.Topic:
		unsupported = "would get a delayed event at once"
	case m.Delay > 0:
		err := route.CheckWholeDelay(m.Delay)
		if err == nil {
			return nil
		}
		unsupported = "would not get the message on time: " + err.Error()
	default:
		return nil
	}
	return fmt.Errorf("%w: other software reads this destination, and %s", errors.ErrUnsupported, unsupported)
}
