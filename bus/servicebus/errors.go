package servicebus

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/azureconf"
)

var (
	errClosed    = errors.New("azservicebus: the transport is closed")
	errThrottled = fmt.Errorf("%w: throttled", transport.ErrUnavailable)
	errFull      = fmt.Errorf("%w: full or disabled", transport.ErrUnavailable)
	errRefused   = errors.New("refused")
)

// The SDK gives some failures a code, and passes on the rest as AMQP's.
var (
	kindOfCode = map[azservicebus.Code]error{
		azservicebus.CodeUnauthorizedAccess: transport.ErrDenied,
		azservicebus.CodeNotFound:           transport.ErrNoRoute,
		azservicebus.CodeLockLost:           transport.ErrLeaseLost,
	}
	kindOfCondition = map[amqp.ErrCond]error{
		amqp.ErrCondNotFound:              transport.ErrNoRoute,
		amqp.ErrCondMessageSizeExceeded:   transport.ErrTooLarge,
		amqp.ErrCondResourceLimitExceeded: errFull,
		amqp.ErrCondNotAllowed:            errRefused,
		"com.microsoft:entity-disabled":   errFull,
		"com.microsoft:server-busy":       errThrottled,
	}
)

// refusal is the kind of a messaging call's error if the service turned the call
// down, and otherwise nil.
func refusal(err error) error {
	if coded, ok := errors.AsType[*azservicebus.Error](err); ok {
		return kindOfCode[coded.Code]
	}
	if remote, ok := errors.AsType[*amqp.Error](err); ok {
		return kindOfCondition[remote.Condition]
	}
	return nil
}

// classify gives a messaging call's error its kind.
func classify(err error) error {
	if kind := refusal(err); kind != nil {
		return fmt.Errorf("%w: %w", kind, err)
	}
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, transport.ErrDenied) {
		return err
	}
	return fmt.Errorf("%w: %w", transport.ErrUnavailable, err)
}

// classifyAdmin gives a management call's error its kind.
func classifyAdmin(err error) error {
	if err = azureconf.Classify(err); azureconf.Status(err) == http.StatusNotFound {
		return fmt.Errorf("%w: %w", transport.ErrNoRoute, err)
	}
	return err
}
