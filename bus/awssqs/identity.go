package awssqs

import (
	"context"
	"fmt"
	"path"

	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"github.com/claimbus/claimbus/bus/transport"
)

// IdentifyBroker implements [transport.BrokerIdentifier]. A broker is an account
// in a region, through whichever endpoint.
func (t *Transport) IdentifyBroker(ctx context.Context, to transport.Address) (transport.Broker, error) {
	d, err := t.destination(ctx, to)
	if err != nil {
		return transport.Broker{}, err
	}
	region, account := t.clients.SQS.Options().Region, path.Base(path.Dir(d.location))
	if topic, err := arn.Parse(d.location); err == nil {
		account = topic.AccountID
	}
	return transport.Broker{ID: path.Join("sqs", region, account), Name: fmt.Sprintf("SQS in %s, account %s", region, account)}, nil
}
