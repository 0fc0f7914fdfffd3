package otelbus

import (
	"net/url"
	"slices"
	"strconv"

	"go.opentelemetry.io/otel/attribute"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/urls"
)

// broker is the attributes that say where a bus's queues and topics are.
type broker struct {
	queues, topics []attribute.KeyValue
}

// hostSchemes are those of the transports whose URL starts with their server.
var hostSchemes = []string{"amqp", "amqps", "postgres", "postgresql"}

func newBroker(t transport.Transport, transportURL string) broker {
	var queueServer, topicServer string
	if locator, ok := t.(transport.Locator); ok {
		queueServer = locator.Server(transport.Address{})
		topicServer = locator.Server(transport.Address{Topic: true})
	} else if u, err := urls.Parse(transportURL); err == nil && slices.Contains(hostSchemes, u.Scheme) {
		queueServer = u.Host
		topicServer = u.Host
	}
	queueSystem := systemKey.String(t.Caps().System)
	topicSystem := queueSystem
	if queueSystem == systemKey.String(systemSQS) {
		topicSystem = systemKey.String(systemSNS)
	}
	return broker{queues: locate(queueSystem, queueServer), topics: locate(topicSystem, topicServer)}
}

func locate(system attribute.KeyValue, server string) []attribute.KeyValue {
	attributes := []attribute.KeyValue{system}
	address := url.URL{Host: server}
	if address.Hostname() != "" {
		attributes = append(attributes, serverAddressKey.String(text(address.Hostname())))
	}
	if port, err := strconv.Atoi(address.Port()); err == nil {
		attributes = append(attributes, serverPortKey.Int(port))
	}
	return attributes
}

// with returns the attributes of the broker's topics or queues, followed by more.
func (b broker) with(topic bool, more ...attribute.KeyValue) []attribute.KeyValue {
	if topic {
		return slices.Concat(b.topics, more)
	}
	return slices.Concat(b.queues, more)
}
