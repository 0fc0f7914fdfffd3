package bus

import (
	"github.com/claimbus/claimbus/bus/internal/delivery"
	"github.com/claimbus/claimbus/bus/internal/outage"
	"github.com/claimbus/claimbus/bus/transport"
)

// Kinds of failure, to match with errors.Is. A send whose error does not match
// ErrOutcomeUnknown certainly did not reach the broker.
var (
	// ErrOutcomeUnknown means that the broker may have the message. Send it
	// again with [WithID] and the ID that was returned.
	ErrOutcomeUnknown = transport.ErrOutcomeUnknown
	// ErrUnavailable means that the broker or the store is down, full or throttling.
	ErrUnavailable = transport.ErrUnavailable
	// ErrNoRoute means that the queue does not exist, and was not declared.
	ErrNoRoute = transport.ErrNoRoute
	// ErrDenied means that the broker or the store refused the credentials.
	ErrDenied = transport.ErrDenied
	// ErrTooLarge means that user headers or an in-memory value are past a limit.
	ErrTooLarge = transport.ErrTooLarge
	// ErrPaused means that sending is paused.
	ErrPaused = outage.ErrPaused
	// ErrClosed means that the bus is closed.
	ErrClosed = outage.ErrClosed
)

// Permanent marks a handler's error as one that no retry can cure. The message
// becomes a dead letter at once. Permanent(nil) is nil.
func Permanent(err error) error { return mark(err, delivery.ErrPermanent) }

// Unavailable marks a handler's error as an outage of something that it depends
// on. The message waits, using up no attempt. Unavailable(nil) is nil.
func Unavailable(err error) error { return mark(err, ErrUnavailable) }

// HandBack marks a handler's error as one that this process cannot get past, such
// as a full disk. The message goes back to its queue, using up no attempt, and
// [Endpoint.Run] returns the error. HandBack(nil) is nil.
func HandBack(err error) error { return mark(err, delivery.ErrHandBack) }

// marked matches a kind, and keeps its error's text.
type marked struct {
	error
	kind error
}

func mark(err, kind error) error {
	if err == nil {
		return nil
	}
	return marked{err, kind}
}

func (m marked) Unwrap() []error { return []error{m.error, m.kind} }
