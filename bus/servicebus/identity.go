package servicebus

import (
	"context"
	"strings"

	"github.com/claimbus/claimbus/bus/transport"
)

// IdentifyBroker implements [transport.BrokerIdentifier]. A broker is a
// namespace, whose host name stays through a private endpoint or a failover.
func (t *Transport) IdentifyBroker(context.Context, transport.Address) (transport.Broker, error) {
	host := strings.ToLower(t.clients.Host)
	if host == "" {
		return transport.Broker{}, nil
	}
	name := host
	if namespace, _, onAzure := strings.Cut(host, ".servicebus."); onAzure {
		name, _, _ = strings.Cut(namespace, ".") // as in NAME.privatelink.servicebus.windows.net
	}
	return transport.Broker{ID: "servicebus/" + name, Name: "Service Bus at " + host}, nil
}
