package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/transport"
)

// Inspect implements [transport.Inspector]. It sees the arguments that the
// queue and its delay queues were declared with, and whether those answer. AMQP
// does not show policies.
func (t *Transport) Inspect(ctx context.Context, queue string) ([]blobstore.Finding, error) {
	if err := checkNames(queue); err != nil {
		return nil, err
	}
	c, err := t.receiving.Get(ctx)
	if err != nil {
		return nil, err
	}
	found, err := inspectSettings(ctx, c, queue)
	if err != nil {
		return nil, err
	}
	ofSteps := make([][]blobstore.Finding, len(delaySteps))
	var all errgroup.Group
	for i, step := range delaySteps {
		all.Go(func() (err error) {
			ofSteps[i], err = t.inspectDelayQueue(ctx, c, delayQueue(queue, step))
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return nil, err
	}
	return append(found, slices.Concat(ofSteps...)...), nil
}

func inspectSettings(ctx context.Context, c *connection, queue string) ([]blobstore.Finding, error) {
	var s queueSettings
	err := c.withChannel(ctx, mainQueue(queue).find)
	if err == nil {
		s, err = discoverSettings(ctx, c, queue)
	}
	reply := brokerError(err)
	switch {
	case errors.Is(err, transport.ErrDenied) || (reply != nil && reply.Code == amqp.PreconditionFailed):
		return unreadable(queue, err), nil
	case err != nil:
		return nil, err
	}
	version, _ := c.client.Properties["version"].(string)
	return s.findings(queue, version), nil
}

func (t *Transport) inspectDelayQueue(ctx context.Context, c *connection, q quorumQueue) ([]blobstore.Finding, error) {
	_, err := t.Ready(ctx, q.name)
	if err == nil {
		err = c.withChannel(ctx, q.create) // it exists, so this only compares
	}
	switch {
	case err == nil || errors.Is(err, transport.ErrNoRoute):
		return nil, nil
	case errors.Is(err, errSilent):
		return []blobstore.Finding{{
			Problem:   fmt.Sprintf("delay queue %q does not answer, so it delivers nothing", q.name),
			Fix:       silenceFix,
			DropsData: true,
		}}, nil
	case errors.Is(err, errOtherSettings):
		return []blobstore.Finding{{
			Problem: fmt.Sprintf("delay queue %q may lose or keep its messages: %s", q.name, brokerError(err).Reason),
			Fix:     "once it is empty, declare it as claimbus topology prints it",
		}}, nil
	case errors.Is(err, transport.ErrDenied):
		return unreadable(q.name, err), nil
	}
	return nil, err
}

func unreadable(queue string, cause error) []blobstore.Finding {
	return []blobstore.Finding{{
		Problem: fmt.Sprintf("the settings of queue %q could not be read: %v", queue, cause),
		Fix:     "check them with rabbitmqctl list_queues name type durable arguments policy",
	}}
}

// queueSettings are what a queue was declared with.
type queueSettings struct {
	durable, autoDelete bool
	args                amqp.Table
}

var mismatch = regexp.MustCompile(`inequivalent arg '([\w-]+)' .* but current is (?:(none)|(?:the value )?'(.*?)'(?: of type '(\w+)')?)$`)

// discoverSettings declares an existing queue again until the broker agrees,
// which changes nothing. Each refusal names one setting and its true value.
func discoverSettings(ctx context.Context, c *connection, queue string) (queueSettings, error) {
	const mostSettings = 24
	s := queueSettings{durable: true, args: mainQueue(queue).args}
	for round := 0; ; round++ {
		err := c.withChannel(ctx, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(queue, s.durable, s.autoDelete, false, false, s.args)
			return err
		})
		match := matchRefusal(err, mismatch)
		if match == nil || round == mostSettings {
			return s, err
		}
		name, absent, value, kind := match[1], match[2] != "", match[3], match[4]
		number, err := strconv.ParseInt(value, 10, 64)
		switch {
		case name == "durable":
			s.durable = value == "true"
		case name == "auto_delete":
			s.autoDelete = value == "true"
		case absent:
			delete(s.args, name)
		case kind == "bool":
			s.args[name] = value == "true"
		case err == nil && kind != "longstr":
			s.args[name] = number
		default:
			s.args[name] = value
		}
	}
}

func (s queueSettings) findings(queue, brokerVersion string) []blobstore.Finding {
	var found []blobstore.Finding
	check := func(applies, dropsData bool, problem, fix string) {
		if applies {
			found = append(found, blobstore.Finding{Problem: fmt.Sprintf("queue %q %s", queue, problem), Fix: fix, DropsData: dropsData})
		}
	}
	has := func(name string) bool { return s.args[name] != nil }
	// With a dead-letter exchange, messages leave the queue but may be kept.
	lost := !has("x-dead-letter-exchange")
	kind := s.args["x-queue-type"]

	check(!s.durable, true, "is not durable: a broker restart deletes it", "declare it as durable")
	check(s.autoDelete, true, "is deleted when its last consumer stops", "declare it without auto-delete")
	check(has("x-expires"), true, fmt.Sprintf("is deleted after %v ms without use", s.args["x-expires"]), "declare it without x-expires")
	check(has("x-message-ttl"), lost, fmt.Sprintf("removes messages after %v ms", s.args["x-message-ttl"]), "declare it without x-message-ttl")
	check((has("x-max-length") || has("x-max-length-bytes")) && kind != "stream" && (!has("x-overflow") || s.args["x-overflow"] == "drop-head"),
		lost, "removes its oldest messages when it is full", "set x-overflow to reject-publish")
	check(kind == "stream", true, "is a stream: an endpoint would miss what arrives while it is not reading", "receive from a quorum queue")
	check(kind == nil || kind == "classic", false, "is a classic queue: it is lost with its node's disk", "use a quorum queue")

	var major, minor int
	_, _ = fmt.Sscanf(brokerVersion, "%d.%d", &major, &minor)
	limit, limited := s.args["x-delivery-limit"].(int64)
	if !limited && kind == "quorum" && major >= 4 {
		limit = 20
		limited = true
	}
	check(limited && limit >= 0 && limit < deliveryLimit, lost,
		fmt.Sprintf("removes a message after %d redeliveries, unless a policy says otherwise, and each lost connection counts as one", limit),
		fmt.Sprintf("set x-delivery-limit, or a delivery-limit policy, to %d", deliveryLimit))
	check(major == 3 && minor < 12, false,
		"is on RabbitMQ "+brokerVersion+", which takes a message back after consumer_timeout, 30 minutes by default",
		"if a handler can take longer, raise consumer_timeout in rabbitmq.conf")
	return found
}
