package awssqs

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/awsconf"
)

// classify gives the error of a whole call its kind.
func classify(err error) error {
	switch code := awsconf.Code(err); code {
	case "QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue", "NotFound":
		return fmt.Errorf("%w: %w", transport.ErrNoRoute, err)
	case "OverLimit", "QueueDeletedRecently", "AWS.SimpleQueueService.QueueDeletedRecently":
		return fmt.Errorf("%w: %w", transport.ErrUnavailable, err)
	}
	return awsconf.Classify(err)
}

// sendError is classify for a call that carried messages, and was made once.
func sendError(err error) error {
	status, err := awsconf.Status(err), classify(err)
	dial, ok := errors.AsType[*net.OpError](err)
	refused := status >= http.StatusBadRequest && status < http.StatusInternalServerError && status != http.StatusRequestTimeout
	if refused || ok && dial.Op == "dial" || errors.Is(err, transport.ErrDenied) {
		return err
	}
	return fmt.Errorf("%w: %w", transport.ErrOutcomeUnknown, err)
}

// entryError describes one failed entry of a batch.
func entryError(code, message *string, senderFault bool) error {
	err := fmt.Errorf("%s: %s", aws.ToString(code), aws.ToString(message))
	kind := awsconf.KindOfCode(aws.ToString(code))
	if kind == nil && !senderFault {
		kind = transport.ErrUnavailable
	}
	if kind == nil {
		return err
	}
	return fmt.Errorf("%w: %w", kind, err)
}

// sendEntryError is entryError for a message. A failure inside the service,
// other than throttling, may have come after the message was stored.
func sendEntryError(code, message *string, senderFault bool) error {
	err := entryError(code, message, senderFault)
	if senderFault || strings.Contains(aws.ToString(code), "Throttl") {
		return err
	}
	return fmt.Errorf("%w: %w", transport.ErrOutcomeUnknown, err)
}

var errNoResult = fmt.Errorf("%w: the service's answer left the message out", transport.ErrUnavailable)

var limitInRefusal = regexp.MustCompile(`must be shorter than (\d+) bytes`)

// refusedLimit is the limit that SQS names when it refuses a message, or 0.
func refusedLimit(err error) int {
	match := limitInRefusal.FindStringSubmatch(err.Error())
	if match == nil {
		return 0
	}
	limit, _ := strconv.Atoi(match[1])
	return limit
}
