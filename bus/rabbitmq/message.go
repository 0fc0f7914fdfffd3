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
	size := frameReserve + len(e.ID) + len(e.Type) + len(e.ContentType)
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

// isBookkeeping reports whether the broker writes this header itself.
func isBookkeeping(name string) bool {
	return name == "x-death" || name == "x-delivery-count" || name == "x-acquired-count" ||
		strings.HasPrefix(name, "x-first-death-") || strings.HasPrefix(name, "x-last-death-")
}

// encode fills headers, which the result uses, in place of allocating a table.
func encode(e *transport.Envelope, frameSize int, headers amqp.Table) amqp.Publishing {
	p := amqp.Publishing{DeliveryMode: amqp.Persistent}
	if !fitsNatively(e, frameSize) {
		p.ContentType, p.Body = framedType, transport.Frame(e)
		if isShortString(e.ID) {
			p.MessageId = e.ID
		}
		return p
	}
	clear(headers)
	for name, value := range e.Headers {
		headers[name] = value
	}
	p.MessageId, p.Type, p.ContentType, p.Headers, p.Body = e.ID, e.Type, e.ContentType, headers, e.Body
	return p
}

func decode(d *amqp.Delivery) (transport.Envelope, error) {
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
	if earlier, _ := d.Headers["x-delivery-count"].(int64); earlier > 0 {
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
