package rabbitmq

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus/transport"
)

// explanations turn the broker's replies into plain words. The first whose code
// and text match holds; a code of zero matches any. A nil kind means that
// trying again will not help.
var explanations = []struct {
	code    int
	text    string
	kind    error
	meaning string
}{
	{amqp.FrameError, "1342177289", transport.ErrUnavailable, "RabbitMQ got a second AMQP greeting on an open connection, and read it as a frame of 1342177289 bytes; no message was too large, so look for a proxy that joins connections"},
	{amqp.FrameError, "frame_too_large", transport.ErrUnavailable, "RabbitMQ got a frame over its frame_max"},
	{amqp.AccessRefused, "Login was refused", transport.ErrDenied, "RabbitMQ refused the user name, password or certificate"},
	{amqp.AccessRefused, "only connect via localhost", transport.ErrDenied, "RabbitMQ lets this user in from its own machine only"},
	{amqp.AccessRefused, "exclusive use", transport.ErrUnavailable, "another consumer has the queue to itself"},
	{amqp.AccessRefused, "reserved prefix", transport.ErrDenied, `RabbitMQ keeps names that start with "amq." for itself`},
	{amqp.AccessRefused, "", transport.ErrDenied, "the RabbitMQ user lacks a permission"},
	{amqp.NotAllowed, "limit", transport.ErrUnavailable, "RabbitMQ has reached a limit on connections, channels or consumers"},
	{amqp.NotAllowed, "vhost", transport.ErrDenied, "the virtual host does not exist, or the user may not use it"},
	{amqp.NotFound, "- no queue ", transport.ErrNoRoute, "RabbitMQ does not have the queue"},
	{amqp.NotFound, "- no exchange ", transport.ErrNoRoute, "RabbitMQ does not have the topic's exchange"},
	{amqp.NotFound, "", transport.ErrUnavailable, "the RabbitMQ node that holds the queue is down"},
	{amqp.ResourceLocked, "", transport.ErrDenied, "the queue is kept for another connection or consumer"},
	{amqp.PreconditionFailed, "acknowledgement on channel", transport.ErrUnavailable, "a message was held for longer than RabbitMQ's consumer_timeout; raise that above the longest handler"},
	{amqp.PreconditionFailed, "inequivalent arg", nil, "the queue or exchange exists with other settings"},
	{amqp.PreconditionFailed, "", nil, "RabbitMQ refused the request"},
	{amqp.NotImplemented, "", errors.ErrUnsupported, "RabbitMQ cannot do this with a queue of this type"},
	{amqp.ConnectionForced, "", transport.ErrUnavailable, "RabbitMQ closed the connection, for a shutdown or at an operator's request"},
	{0, "", transport.ErrUnavailable, "RabbitMQ failed"},
}

// explain gives an error of the client or the network its kind and meaning.
func explain(err error) error {
	if err == nil {
		return nil
	}
	if reply := brokerError(err); reply != nil {
		for _, e := range explanations {
			if (e.code != 0 && e.code != reply.Code) || !strings.Contains(reply.Reason, e.text) {
				continue
			}
			if e.kind == nil {
				return fmt.Errorf("%s: %w", e.meaning, err)
			}
			return fmt.Errorf("%w: %s: %w", e.kind, e.meaning, err)
		}
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%w: the broker's certificate is not trusted; check cacertfile and the host name: %w", transport.ErrDenied, err)
	}
	if alert, ok := errors.AsType[*net.OpError](err); ok && alert.Op == "remote error" {
		return fmt.Errorf("%w: the broker refused the TLS handshake; check certfile and keyfile: %w", transport.ErrDenied, err)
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
