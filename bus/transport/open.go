package transport

import (
	"context"
	"fmt"
	"net/url"

	"github.com/claimbus/claimbus/internal/urls"
)

var drivers = urls.Registry[Transport]{Packages: map[string]string{
	"mem":          "bus/memqueue",
	"sqlite":       "bus/sqlqueue/sqlite",
	"postgres":     "bus/sqlqueue/postgres",
	"amqp":         "bus/rabbitmq",
	"amqps":        "bus/rabbitmq",
	"nats":         "bus/nats",
	"kafka":        "bus/kafka",
	"sqs":          "bus/awssqs",
	"azqueue":      "bus/azurequeue",
	"azservicebus": "bus/servicebus",
}}

// Register makes a URL scheme known to [Open]. A driver calls it from init.
// open must refuse parameters that it does not know, keep credentials out of
// its errors, and succeed while the broker is down.
func Register(scheme string, open func(context.Context, *url.URL) (Transport, error)) {
	drivers.Register(scheme, open)
}

// Open opens the transport at a URL. The driver's package must be imported.
func Open(ctx context.Context, rawURL string) (Transport, error) {
	u, err := urls.Parse(rawURL)
	if err != nil {
		return nil, fmt.Errorf("open transport: %w", err)
	}
	t, err := drivers.Open(ctx, u)
	if err != nil {
		return nil, fmt.Errorf("open transport: %w", err)
	}
	return t, nil
}
