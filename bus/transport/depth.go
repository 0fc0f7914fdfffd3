package transport

import (
	"context"
	"time"
)

// Unknown stands in a [Depth] for a count that the broker cannot tell.
const Unknown = -1

// Depth is what is in a queue. It only informs people, so it may be approximate
// or a little old.
type Depth struct {
	// Waiting is the messages that are due. It includes those that are delayed or
	// in flight where the broker cannot tell them apart.
	Waiting int64
	// Delayed is the messages that are not due yet, retries included.
	Delayed int64
	// InFlight is the messages that were delivered and are not settled.
	InFlight  int64
	Consumers int64
	// Oldest is when the oldest message that is due was sent or fell due. It is
	// zero if none is waiting, or the broker cannot tell.
	Oldest time.Time
}

// Measurer is a [Transport] that can say what is in a queue.
type Measurer interface {
	// Depth takes no message and creates nothing. A missing queue is [ErrNoRoute].
	Depth(ctx context.Context, queue string) (Depth, error)
}

// QueueLister is a [Transport] that can name its broker's queues, those of other
// software included, each as its [Route.Name]. It fails with [ErrDenied] if the
// credentials may not list.
type QueueLister interface {
	Queues(ctx context.Context) ([]string, error)
}
