package awssqs

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/awsconf"
)

// codeOf is an error's code, without the prefix that SQS gives to some.
func codeOf(err error) string {
	return strings.TrimPrefix(awsconf.Code(err), "AWS.SimpleQueueService.")
}

// classify gives an error its kind. Only a request that the service calls
// invalid gets none, which makes its error final.
func classify(err error) error {
	switch codeOf(err) {
	case "QueueDoesNotExist", "NonExistentQueue", "NotFound":
		return fmt.Errorf("%w: %w", transport.ErrNoRoute, err)
	case "OverLimit": // too many messages in flight, under a 403
		return fmt.Errorf("%w: %w", transport.ErrUnavailable, err)
	case "BatchRequestTooLong", "InvalidAddress", "InvalidAttributeName", "InvalidAttributeValue", "InvalidMessageContents",
		"InvalidParameter", "InvalidParameterValue", "MissingParameter", "ParameterValueInvalid":
		return err
	}
	return awsconf.Classify(err)
}

// sendError is classify for a call that carried messages, and was made once.
func sendError(err error) error {
	status := awsconf.Status(err)
	refused := status >= http.StatusBadRequest && status < http.StatusInternalServerError && status != http.StatusRequestTimeout
	network, ok := errors.AsType[*net.OpError](err)
	unsent := awsconf.Unsigned(err) || ok && network.Op == "dial"
	err = classify(err)
	if refused || unsent || errors.Is(err, transport.ErrDenied) {
		return err
	}
	return fmt.Errorf("%w: %w", transport.ErrOutcomeUnknown, err)
}

// entryError is one failed entry of a batch, in the form of a whole call's error.
func entryError(code, message *string) error {
	return &smithy.GenericAPIError{Code: aws.ToString(code), Message: aws.ToString(message)}
}

// sendEntryError classifies a message that failed by itself. A failure inside
// the service, other than throttling, may have come after it was stored.
func sendEntryError(code, message *string, senderFault bool) error {
	err := classify(entryError(code, message))
	if senderFault || awsconf.Throttled(aws.ToString(code)) {
		return err
	}
	return fmt.Errorf("%w: %w", transport.ErrOutcomeUnknown, err)
}

var errNoResult = fmt.Errorf("%w: the service's answer left the message out", transport.ErrUnavailable)

func ignoreMissing(err error) error {
	if errors.Is(err, transport.ErrNoRoute) {
		return nil
	}
	return err
}
