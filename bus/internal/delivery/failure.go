package delivery

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/internal/outage"
	"github.com/claimbus/claimbus/bus/internal/policy"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
)

// failure is why an attempt did not succeed.
type failure struct {
	kind       policy.Kind
	err        error
	handlerErr error  // set if the handler returned it
	text       string // of err, fit for a record
	time       time.Time
	stack      string // of a panic
}

func newFailure(kind policy.Kind, err error) *failure {
	// Through fmt, which survives a nil pointer in an error.
	return &failure{kind: kind, err: err, text: policy.Shorten(fmt.Sprint(err)), time: time.Now()}
}

// malformed is a driver's reason for not undoing a frame, as corruption.
type malformed struct{ error }

func (m malformed) Unwrap() []error { return []error{m.error, databus.ErrCorrupt} }

// classifyRead sorts an error from reading a message or one of its blobs.
func classifyRead(err error, otherwise policy.Kind) policy.Kind {
	switch {
	case errors.Is(err, transport.ErrUnavailable) || errors.Is(err, transport.ErrDenied):
		return policy.Unavailable
	case errors.Is(err, codec.ErrUnknownKey) || errors.Is(err, databus.ErrNewerFormat):
		return policy.Unreadable
	case errors.Is(err, blobstore.ErrNotFound):
		return policy.Missing
	case errors.Is(err, databus.ErrCorrupt):
		return policy.Corrupt
	case errors.Is(err, ErrNoHandler) || errors.Is(err, errNotOurs): // a newer instance may know better
		return policy.Failed
	}
	return otherwise
}

func classifyHandlerError(ctx context.Context, err error, m *databus.Message) *failure {
	// A handler that could not read its Blob is not to blame, whatever it says.
	if readErr := m.StreamError(ctx); readErr != nil {
		if kind := classifyRead(readErr, policy.Failed); kind != policy.Failed {
			if !strings.Contains(err.Error(), readErr.Error()) {
				err = fmt.Errorf("%w (%w)", err, readErr)
			}
			return newFailure(kind, err)
		}
	}
	if errors.Is(err, ErrPermanent) {
		return newFailure(policy.Permanent, err)
	}
	if outage.Is(err) { // as the handler marked it, or from a send that it made
		return newFailure(policy.Unavailable, err)
	}
	return newFailure(policy.Failed, err)
}
