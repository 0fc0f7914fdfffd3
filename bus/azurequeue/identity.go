package azurequeue

import (
	"cmp"
	"context"
	"net/url"
	"strings"

	"github.com/claimbus/claimbus/bus/transport"
)

// IdentifyBroker implements [transport.BrokerIdentifier]. A broker is a storage
// account, which is the start of the host name, or for an emulator the path.
func (t *Transport) IdentifyBroker(context.Context, transport.Address) (transport.Broker, error) {
	u, err := url.Parse(t.client.URL())
	if err != nil {
		return transport.Broker{}, nil //nolint:nilerr // it would quote a signature, and every call fails anyway
	}
	label, _, _ := strings.Cut(u.Hostname(), ".")
	account := strings.ToLower(cmp.Or(strings.Trim(u.Path, "/"), label))
	return transport.Broker{ID: "azqueue/" + account, Name: "the queues of storage account " + account}, nil
}
