package nats

import (
	"context"
	"errors"
	"fmt"
	"net/url"

	"github.com/claimbus/claimbus/bus/transport"
)

// NATS has no lasting identity: names of servers and clusters are optional, and
// accounts share them. So the topics' stream has a random one in its metadata.
const identityKey = "claimbus-broker"

// IdentifyBroker implements [transport.BrokerIdentifier].
func (t *Transport) IdentifyBroker(ctx context.Context, _ transport.Address) (transport.Broker, error) {
	conn, err := t.connect(ctx)
	if err != nil {
		return transport.Broker{}, err
	}
	broker := transport.Broker{
		ID:   "nats/" + t.names.prefix,
		Name: fmt.Sprintf("NATS at %s, prefix %s", t.client.Hosts(), t.names.prefix),
	}
	info, err := conn.StreamInfo(ctx, t.names.topicStream())
	switch {
	case errors.Is(err, transport.ErrDenied):
		broker.ID += "/"
	case err != nil:
		return broker, unlessMissing(err)
	case info.Config.Metadata[identityKey] != "":
		broker.ID += "/" + url.QueryEscape(info.Config.Metadata[identityKey])
	}
	return broker, nil
}

// DeclareIdentity implements [transport.IdentityDeclarer].
func (t *Transport) DeclareIdentity(ctx context.Context, _ transport.Address) error {
	conn, err := t.connect(ctx)
	if err != nil {
		return err
	}
	// An account that may not have another stream is as good as denied.
	if _, err := conn.EnsureStream(ctx, t.topicStreamConfig()); transport.Temporary(err) || ctx.Err() != nil {
		return err
	}
	return nil
}
