package servicebus

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/azureconf"
)

var (
	errClosed     = errors.New("azservicebus: the transport is closed")
	errThrottled  = fmt.Errorf("%w: throttled", transport.ErrUnavailable)
	errFull       = fmt.Errorf("%w: full or disabled", transport.ErrUnavailable)
	errSessions   = fmt.Errorf("the queue requires sessions, so its endpoint must be Ordered: %w", errors.ErrUnsupported)
	errNoSessions = fmt.Errorf("azservicebus: the queue cannot keep order, because it was created without RequiresSession, which cannot be added: "+
		"use a new queue, or empty and delete this one, and start its Ordered endpoint before any sender: %w", errors.ErrUnsupported)
	errBasicTier = fmt.Errorf("azservicebus: the basic tier has no topics and no sessions: %w", errors.ErrUnsupported)
	errNoAdmin   = fmt.Errorf("azservicebus: this needs Clients.Admin: %w", errors.ErrUnsupported)
	errEmulator  = fmt.Errorf("azservicebus: the emulator cannot be managed through this address: "+
		"list its queues and topics in its own configuration, and set NoDeclare: %w", errors.ErrUnsupported)
)

// The SDK gives some failures a code, and passes on the rest as AMQP's.
var (
	kindOfCode = map[azservicebus.Code]error{
		azservicebus.CodeUnauthorizedAccess: transport.ErrDenied,
		azservicebus.CodeNotFound:           transport.ErrNoRoute,
		azservicebus.CodeLockLost:           transport.ErrLeaseLost,
	}
	kindOfCondition = map[amqp.ErrCond]error{
		amqp.ErrCondNotFound:                     transport.ErrNoRoute,
		amqp.ErrCondMessageSizeExceeded:          transport.ErrTooLarge,
		amqp.ErrCondResourceLimitExceeded:        errFull,
		"com.microsoft:entity-disabled":          errFull,
		"com.microsoft:session-lock-lost":        transport.ErrLeaseLost,
		"com.microsoft:session-cannot-be-locked": transport.ErrLeaseLost, // the SDK tried to take it again
		"com.microsoft:server-busy":              errThrottled,
	}
)

// Service Bus answers "not found" for passing faults too. Only these words say
// that an entity is missing, as Microsoft's Java SDK also holds.
var (
	missingOverAMQP = regexp.MustCompile(`The messaging entity .* could not be found`)
	missingOverHTTP = regexp.MustCompile(`(?i)entity .*(could not be found|was not found)`)
)

// kindOf is the kind of a messaging call's error. One that is not known is
// waited out.
func kindOf(err error) error {
	var kind error
	if coded, ok := errors.AsType[*azservicebus.Error](err); ok {
		kind = kindOfCode[coded.Code]
	} else if remote, ok := errors.AsType[*amqp.Error](err); ok {
		kind = kindOfCondition[remote.Condition]
		if remote.Condition == amqp.ErrCondNotAllowed && wantsSession.MatchString(remote.Description) {
			kind = errSessions
		}
		if remote.Condition == amqp.ErrCondNotAllowed && strings.Contains(remote.Description, "does not require sessions") {
			kind = errNoSessions
		}
	}
	if kind == nil || errors.Is(kind, transport.ErrNoRoute) && !missingOverAMQP.MatchString(err.Error()) {
		return transport.ErrUnavailable
	}
	return kind
}

var wantsSession = regexp.MustCompile(`(?i)requires sessions|SessionId was not set`)

// classify gives a messaging call's error its kind.
func classify(err error) error {
	if err == nil || errors.Is(err, context.Canceled) || errors.Is(err, transport.ErrDenied) || errors.Is(err, errSessionLost) {
		return err
	}
	return fmt.Errorf("%w: %w", kindOf(err), err)
}

// classifyAdmin gives a management call's error its kind.
func classifyAdmin(err error) error {
	switch status, reason := azureconf.Status(err), azureconf.Reason(err); {
	case status == http.StatusNotFound && missingOverHTTP.MatchString(reason):
		return azureconf.As(transport.ErrNoRoute, err)
	case status == http.StatusForbidden && reason != "": // a quota: a missing right is 401
		return azureconf.As(transport.ErrUnavailable, err)
	case status == http.StatusBadRequest && strings.Contains(reason, "'Basic'"):
		return azureconf.As(errBasicTier, err)
	}
	return azureconf.Classify(err)
}
