// Package watermill gives a [Watermill] service large messages, on any of its brokers.
//
// [Decorators.Publisher] replaces a payload that does not fit the broker's limit with
// a claim, and [Decorators.Subscriber] puts the payload back. Other messages pass untouched.
//
// Nothing tells the janitor which of these messages are still unread. It deletes
// their blobs when [Decorators.Retention] is over, whoever needs them.
//
// [Watermill]: https://watermill.io
package watermill

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/databus"
)

// DefaultMaxMemory is the default of [Decorators.MaxMemory].
const DefaultMaxMemory = 256 << 20

// Decorators wraps publishers and subscribers. Its Publisher and Subscriber methods
// are a [message.PublisherDecorator] and a [message.SubscriberDecorator].
type Decorators struct {
	// Store keeps the payloads. Publishers and subscribers need the same one.
	Store *blobstore.Store
	// Limit is the broker's largest message, in bytes. A publisher needs it.
	Limit int
	// Size counts a message's bytes as the broker does. Set it for a marshaler that
	// makes the payload longer, as one that writes JSON does. The default is [Size].
	Size func(*message.Message) int
	// Retention is how long a payload stays in the store. It must be longer than any
	// message waits. The default is 14 days.
	Retention time.Duration
	// MaxMemory is the largest payload that is claimed or restored. The default is 256 MiB.
	MaxMemory int64
	// PoisonQueue is what Watermill's middleware.PoisonQueue returns. It is given each
	// claim whose payload cannot be restored, as if a handler had failed on it.
	// Without it, such a message is nacked after a pause.
	PoisonQueue message.HandlerMiddleware
	// Cipher encrypts every payload, also a small one, and makes subscribers refuse plaintext.
	Cipher codec.Cipher
	// AcceptPlaintext lets a subscriber with a Cipher take unencrypted messages.
	AcceptPlaintext bool
	// Logger is told of outages and of claims that cannot be restored. The default is slog's.
	Logger *slog.Logger
}

// Size adds up a message's UUID, metadata and payload, with an allowance for a
// broker's framing: 256 bytes, and 16 for each entry of metadata.
func Size(m *message.Message) int {
	const perMessage, perEntry = 256, 16
	size := perMessage + len(m.UUID) + len(m.Payload)
	for key, value := range m.Metadata {
		size += perEntry + len(key) + len(value)
	}
	return size
}

func (d Decorators) dataBus() (*databus.DataBus, error) {
	bus, err := databus.New(databus.Config{
		Store:           d.Store,
		Retention:       d.Retention,
		Serializer:      codec.Raw,
		Cipher:          d.Cipher,
		AcceptPlaintext: d.AcceptPlaintext,
		MaxMemory:       cmp.Or(d.MaxMemory, DefaultMaxMemory),
	})
	if err != nil {
		return nil, fmt.Errorf("claimbus: %w", err)
	}
	return bus, nil
}
