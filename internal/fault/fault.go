// Package fault holds the error kinds that stores and transports share, so
// that one errors.Is check covers both.
package fault

import "errors"

// The public packages export these under their own names.
var (
	ErrUnavailable = errors.New("unavailable")
	ErrDenied      = errors.New("access denied")
	ErrTooLarge    = errors.New("too large")
	ErrNewerFormat = errors.New("written by a newer version of claimbus")
)
