package transport

import (
	"errors"
	"fmt"

	"github.com/claimbus/claimbus/internal/fault"
)

// Kinds of failure. A driver wraps one of them together with the broker's own
// error. The bus sends again after ErrUnavailable and ErrOutcomeUnknown.
var (
	ErrUnavailable    = fault.ErrUnavailable // down, reconnecting, throttling or full
	ErrDenied         = fault.ErrDenied      // wrong credentials, or a missing permission
	ErrTooLarge       = fault.ErrTooLarge
	ErrOutcomeUnknown = errors.New("the broker may or may not have the message")
	ErrNoRoute        = errors.New("no such queue")
	ErrLeaseLost      = errors.New("the message's lease was lost")
	// ErrNoSubscriber is Send's answer for an event that certainly reached no
	// queue. The bus counts it and warns, and the publish succeeds.
	ErrNoSubscriber = errors.New("the topic has no subscriber")
)

// Temporary reports whether the same call may work later with nothing changed.
func Temporary(err error) bool {
	return errors.Is(err, ErrUnavailable) || errors.Is(err, ErrOutcomeUnknown)
}

// TooLargeError reports a message that was refused for its size, and the true
// limit. The bus fits the message to that limit and sends it again.
type TooLargeError struct {
	Limit int // in the units of Transport.Size
}

func (e *TooLargeError) Error() string {
	return fmt.Sprintf("the message is over the broker's limit of %d bytes", e.Limit)
}

// Unwrap makes the error match [ErrTooLarge].
func (e *TooLargeError) Unwrap() error { return ErrTooLarge }

// FailAll reports one error for a whole batch.
func FailAll(errs []error, err error) {
	for i := range errs {
		errs[i] = err
	}
}
