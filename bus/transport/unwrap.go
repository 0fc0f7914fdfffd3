package transport

import (
	"context"
	"reflect"
	"time"
)

// Unwrapper is a [Resolver] for a library that has its own envelope, or its own
// way of writing values. The bus calls Unwrap in place of Resolve, after the
// other resolvers, and takes the first message that one returns.
type Unwrapper interface {
	// Unwrap returns the message in e, or nil if e is not that library's. It does
	// no I/O, leaves e as it is, and gives the same result each time. An error
	// makes the message a dead letter.
	Unwrap(e *Envelope) (*Unwrapped, error)
}

// Unwrapped is another library's message, out of its envelope. An empty field
// leaves what the broker said.
type Unwrapped struct {
	ID string // at most 255 bytes
	// Types are the names that it goes by, the most exact first. The first that
	// has a handler is its type.
	Types                  []string
	Sent                   time.Time
	CorrelationID, ReplyTo string
	// Headers are added to the broker's.
	Headers map[string]string
	// Body returns the body in a form that decodes into a value of type t, which
	// is nil for a raw handler. Its limit and errors are those of Resolve.
	Body func(ctx context.Context, t reflect.Type, maxSize int64) (body []byte, contentType string, err error)
}
