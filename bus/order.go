package bus

import (
	"context"
	"errors"
	"fmt"

	"github.com/claimbus/claimbus/bus/transport"
)

// orderedPrefetch is the default MaxPrefetch of an ordered endpoint. Messages
// that wait behind a failing one count towards it, so it is high, and their
// bodies move to disk past MaxBytesInFlight.
const orderedPrefetch = 8192

// orderedQueues is a transport whose queues and receivers keep order.
type orderedQueues struct {
	transport.Transport
	orderer transport.Orderer
}

func keepingOrder(t transport.Transport) (transport.Transport, error) {
	orderer, ok := t.(transport.Orderer)
	if !ok {
		return t, fmt.Errorf("%w: it is Ordered, and the transport %q cannot keep order", errors.ErrUnsupported, t.Caps().System)
	}
	return orderedQueues{t, orderer}, nil
}

func (o orderedQueues) Declare(ctx context.Context, queue string, topics []string) error {
	return o.orderer.DeclareOrdered(ctx, queue, topics)
}

func (o orderedQueues) OpenReceiver(ctx context.Context, queue string, prefetch int) (transport.Receiver, error) {
	return o.orderer.OpenOrderedReceiver(ctx, queue, prefetch)
}
