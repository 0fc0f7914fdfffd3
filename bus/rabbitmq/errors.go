package rabbitmq

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/tlsfiles"
)

var (
	errQueueLimit      = fmt.Errorf("%w: RabbitMQ has no room for another queue", transport.ErrUnavailable)
	errInvalidArgument = fmt.Errorf("%w: RabbitMQ refused an argument", transport.ErrUnavailable)
	errOtherSettings   = errors.New("the queue or exchange exists with other settings")
)

// explanation turns a reply of the broker into a kind and plain words.
type explanation struct {
	code    int
	text    *regexp.Regexp
	kind    error
	meaning string
}

func explains(code int, text string, kind error, meaning string) explanation {
	return explanation{code, regexp.MustCompile(text), kind, meaning}
}

// explanations are tried in order. Replies quote users' names, so a pattern
// that leads to anything but waiting is anchored, or takes in a quotation mark.
var explanations = []explanation{
	explains(amqp.FrameError, `1342177289`, transport.ErrUnavailable, "RabbitMQ got a second AMQP greeting on an open connection, and read it as a frame of 1342177289 bytes; no message was too large, so look for a proxy that joins connections"),
	explains(amqp.FrameError, `frame_too_large`, transport.ErrUnavailable, "RabbitMQ got a frame over its frame_max"),
	explains(amqp.AccessRefused, `- Login was refused`, transport.ErrDenied, "RabbitMQ refused the user name, password or certificate"),
	explains(amqp.AccessRefused, `only connect via localhost$`, transport.ErrDenied, "RabbitMQ lets this user in from its own machine only"),
	explains(amqp.AccessRefused, `in exclusive use$`, transport.ErrUnavailable, "another consumer has the queue to itself"),
	explains(amqp.AccessRefused, `' contains reserved prefix`, transport.ErrDenied, `RabbitMQ keeps names that start with "amq." for itself`),
	explains(amqp.AccessRefused, `^ACCESS_REFUSED - queue limit in`, errQueueLimit, "raise max-queues, or delete queues that are not used"), // LavinMQ
	explains(amqp.AccessRefused, ``, transport.ErrDenied, "the RabbitMQ user lacks a permission"),
	explains(amqp.NotAllowed, `(is|has) reached|reached max`, transport.ErrUnavailable, "RabbitMQ has reached a limit on connections, channels or consumers"),
	explains(amqp.NotAllowed, `^NOT_ALLOWED - (vhost .* not found|access to vhost '.*' refused for user '.*')$`, transport.ErrDenied, "the virtual host does not exist, or the user may not use it"),
	// The second form of each is LavinMQ's.
	explains(amqp.NotFound, `^NOT_FOUND - (no queue '|Queue '.*' (doesn't exists?|not declared|not found)$)`, transport.ErrNoRoute, "RabbitMQ does not have the queue"),
	explains(amqp.NotFound, `^NOT_FOUND - ([Nn]o exchange '|Exchange '.*' (doesn't exists?|not found)$)`, transport.ErrNoRoute, "RabbitMQ does not have the topic's exchange"),
	explains(amqp.NotFound, `is down or inaccessible|has crashed|process is stopped`, transport.ErrUnavailable, "the RabbitMQ node that holds the queue is down"),
	explains(amqp.ResourceLocked, ``, transport.ErrDenied, "the queue is kept for another connection or consumer"),
	explains(amqp.PreconditionFailed, `acknowledgement on channel`, transport.ErrUnavailable, "a message was held for longer than RabbitMQ's consumer_timeout; raise that above the longest handler"),
	explains(amqp.PreconditionFailed, `queue limit in`, errQueueLimit, "raise max-queues, or delete queues that are not used"),
	explains(amqp.PreconditionFailed, `^PRECONDITION_FAILED - inequivalent arg '`, errOtherSettings, "RabbitMQ refused to declare it again"),
	explains(amqp.PreconditionFailed, `^PRECONDITION_FAILED - invalid arg 'x-priority'`, errors.ErrUnsupported, "the queue is a stream, from which an endpoint would miss messages; receive from a quorum queue"),
	explains(amqp.PreconditionFailed, `^PRECONDITION_FAILED - invalid arg '`, errInvalidArgument, "this version or type of queue does not take it"),
	explains(amqp.NotImplemented, `^NOT_IMPLEMENTED - basic.get not supported`, errors.ErrUnsupported, "RabbitMQ cannot do this with a queue of this type"),
	explains(amqp.ConnectionForced, ``, transport.ErrUnavailable, "RabbitMQ closed the connection, for a shutdown or at an operator's request"),
}

// explain gives an error of the client or the network its kind and meaning. What
// it does not know is an outage, in the broker's own words.
func explain(err error) error {
	if err == nil {
		return nil
	}
	if reply := brokerError(err); reply != nil {
		for _, e := range explanations {
			if e.code == reply.Code && e.text.MatchString(reply.Reason) {
				return fmt.Errorf("%w: %s: %w", e.kind, e.meaning, err)
			}
		}
		return fmt.Errorf("%w: RabbitMQ answered: %w", transport.ErrUnavailable, err)
	}
	if refusal := tlsfiles.Refusal(err); refusal != nil {
		return refusal
	}
	if errors.Is(err, amqp.ErrSASL) {
		return fmt.Errorf("%w: RabbitMQ does not offer this auth_mechanism", transport.ErrDenied)
	}
	// The cause is text only: a dial's own timeout must not pass for the caller's.
	cause := err.Error()
	if local, ok := errors.AsType[*amqp.Error](err); ok {
		cause = local.Reason // its code was made up by the client
	}
	return fmt.Errorf("%w: no connection to RabbitMQ: %s", transport.ErrUnavailable, cause)
}

// brokerError returns the broker's reply in err, or nil if it has none.
func brokerError(err error) *amqp.Error {
	if reply, ok := errors.AsType[*amqp.Error](err); ok && reply.Server {
		return reply
	}
	return nil
}

// matchRefusal matches the text of a PRECONDITION_FAILED reply.
func matchRefusal(err error, pattern *regexp.Regexp) []string {
	if reply := brokerError(err); reply != nil && reply.Code == amqp.PreconditionFailed {
		return pattern.FindStringSubmatch(reply.Reason)
	}
	return nil
}

var sizeRefusal = regexp.MustCompile(`message size \d+ is larger than (?:configured )?max size (\d+)`)

// refusedSize returns the max_message_size that err names.
func refusedSize(err error) (limit int, ok bool) {
	match := matchRefusal(err, sizeRefusal)
	if match == nil {
		return 0, false
	}
	limit, err = strconv.Atoi(match[1])
	return limit, err == nil
}
