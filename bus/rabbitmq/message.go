package rabbitmq

import (
	"encoding/json"
	"fmt"
	"math/big"
	"strings"
	"time"
	"unicode/utf8"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus/transport"
)

const (
	// framedType marks a body that is a whole envelope, from transport.Frame.
	framedType = "application/vnd.claimbus.frame"

	// directReplyTo closes a channel that names it and does not consume from it.
	directReplyTo = "amq.rabbitmq.reply-to"

	maxShortString = 255
	smallestFrame  = 4096
	// frameReserve covers a header frame's fixed fields, and the headers that
	// the broker adds to a delayed message, which name queues four times.
	frameReserve = 1536
	// maxNativeHeaders is well below the 8,192 that the client will read.
	maxNativeHeaders = 4096
	// headerOverhead is a name's length, and a value's type and length.
	headerOverhead = 1 + 1 + 4
)

// fitsNatively reports whether AMQP's own properties carry e unchanged. They
// must all fit one frame, which the client does not check.
func fitsNatively(e *transport.Envelope, frameSize int) bool {
	if e.ContentType == framedType || len(e.Headers) > maxNativeHeaders ||
		!isShortString(e.ID) || !isShortString(e.Type) || !isShortString(e.ContentType) {
		return false
	}
	correlation, replyTo := properties(e)
	size := frameReserve + len(e.ID) + len(e.Type) + len(e.ContentType) + len(correlation) + len(replyTo)
	for name, value := range e.Headers {
		size += headerOverhead + len(name) + len(value)
		// The broker routes by CC and BCC.
		if size > frameSize || name == "" || name == "CC" || name == "BCC" ||
			isBookkeeping(name) || !isShortString(name) || !utf8.ValidString(value) {
			return false
		}
	}
	return size <= frameSize
}

func isShortString(s string) bool { return len(s) <= maxShortString && utf8.ValidString(s) }

// properties are e's correlation_id and reply_to. One that AMQP cannot take is
// empty, and travels in its header alone.
func properties(e *transport.Envelope) (correlation, replyTo string) {
	// Correlation IDs are often raw bytes.
	if id := e.Headers[transport.CorrelationHeader]; len(id) <= maxShortString {
		correlation = id
	}
	if queue := e.Headers[transport.ReplyToHeader]; isShortString(queue) && queue != directReplyTo {
		replyTo = queue
	}
	return correlation, replyTo
}

// isBookkeeping reports whether the broker writes this header itself.
func isBookkeeping(name string) bool {
	return name == "x-death" || name == "x-delivery-count" || name == "x-acquired-count" ||
		strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}

// encode fills headers, which the result uses, in place of allocating a table.
func encode(e *transport.Envelope, frameSize int, headers amqp.Table) amqp.Publishing {
	p := amqp.Publishing{DeliveryMode: amqp.Persistent}
	p.CorrelationId, p.ReplyTo = properties(e)
	if !fitsNatively(e, frameSize) {
		p.ContentType = framedType
		p.Body = transport.Frame(e)
		if isShortString(e.ID) {
			p.MessageId = e.ID
		}
		return p
	}
	clear(headers)
	for name, value := range e.Headers {
		headers[name] = value
	}
	p.MessageId = e.ID
	p.Type = e.Type
	p.ContentType = e.ContentType
	p.Headers = headers
	p.Body = e.Body
	return p
}

func decode(d *amqp.Delivery) (transport.Envelope, error) {
	e, err := decodeEnvelope(d)
	addHeader(&e, transport.CorrelationHeader, d.CorrelationId)
	addHeader(&e, transport.ReplyToHeader, d.ReplyTo)
	addHeader(&e, transport.EncodingHeader, d.ContentEncoding)
	return e, err
}

// addHeader adds a property's header, unless the message has its own.
func addHeader(e *transport.Envelope, name, property string) {
	if _, has := e.Headers[name]; has || property == "" {
		return
	}
	if e.Headers == nil {
		e.Headers = map[string]string{}
	}
	e.Headers[name] = property
}

func decodeEnvelope(d *amqp.Delivery) (transport.Envelope, error) {
	if d.ContentType == framedType {
		if e, framed, err := transport.Unframe(d.Body); framed {
			if err != nil {
				e.ID = d.MessageId
			}
			return e, err
		}
	}
	e := transport.Envelope{ID: d.MessageId, Type: d.Type, ContentType: d.ContentType, Body: d.Body}
	for name, value := range d.Headers {
		if isBookkeeping(name) {
			continue
		}
		if e.Headers == nil {
			e.Headers = make(map[string]string, len(d.Headers))
		}
		e.Headers[name] = headerText(value)
	}
	return e, nil
}

// deliveryCount is zero for a redelivery from a queue that keeps no count.
func deliveryCount(d *amqp.Delivery) int {
	if !d.Redelivered {
		return 1
	}
	// From RabbitMQ 4.3, a message that was released counts only as acquired.
	failed, _ := d.Headers["x-delivery-count"].(int64)
	acquired, _ := d.Headers["x-acquired-count"].(int64)
	if earlier := max(failed, acquired); earlier > 0 {
		return int(earlier) + 1
	}
	return 0
}

// headerText renders the typed values that other software puts in headers.
func headerText(value any) string {
	switch v := value.(type) {
	case string:
		return v
	case nil:
		return ""
	case []byte:
		return string(v)
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case amqp.Decimal:
		scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(v.Scale)), nil)
		return new(big.Rat).SetFrac(big.NewInt(int64(v.Value)), scale).FloatString(int(v.Scale))
	case amqp.Table, []any:
		if text, err := json.Marshal(v); err == nil { // JSON has no NaN
			return string(text)
		}
	}
	return fmt.Sprint(value)
}
