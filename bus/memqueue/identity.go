package memqueue

import (
	"context"
	"fmt"
	"net/url"
	"sync/atomic"

	"github.com/claimbus/claimbus/bus/transport"
)

// unnamed counts the brokers that have no name. Their numbers come again in the
// program's next run, which so takes over their marks in a store that lasts.
var unnamed atomic.Int64

func nextName() string { return fmt.Sprint("#", unnamed.Add(1)) }

// IdentifyBroker implements [transport.BrokerIdentifier].
func (t *Transport) IdentifyBroker(context.Context, transport.Address) (transport.Broker, error) {
	return transport.Broker{ID: "mem/" + url.QueryEscape(t.broker.name), Name: "mem://" + t.broker.name}, nil
}
