// Package outage tells a failure of the surroundings from a failure of a
// message. Every part of the bus asks here, so that they agree.
//
// Both tests include what a driver calls temporary. [Transient] decides whether a
// call is repeated as it is. [Is] decides whether a message waits, and so keeps
// its attempts and stays out of the dead letters.
package outage

import (
	"context"
	"errors"

	"github.com/claimbus/claimbus/bus/transport"
)

// Why a bus may refuse a send.
var (
	ErrClosed = errors.New("the bus is closed")
	ErrPaused = errors.New("sending is paused")
)

// Transient reports whether one of the bus's own calls may work if it is
// repeated. That includes a call whose context ended, since the next has its own.
func Transient(err error) bool {
	return transport.Temporary(err) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)
}

// Is reports whether err is no fault of the message. Besides what passes by
// itself, that is what an operator or the next process puts right. An ended
// context is not among them: a handler may time out on one message for ever.
func Is(err error) bool {
	return transport.Temporary(err) || errors.Is(err, transport.ErrDenied) || errors.Is(err, ErrPaused) || errors.Is(err, ErrClosed)
}
