package transport

import (
	"context"

	"github.com/claimbus/claimbus/blobstore"
)

// Orderer is a [Transport] that can deliver each group's messages in the order
// in which it accepted them. [GroupHeader] names the group. A message with none
// is in no order. The bus sends a group's messages one after another, with no delay.
type Orderer interface {
	// DeclareOrdered is [Transport.Declare] for a queue that is to keep order.
	DeclareOrdered(ctx context.Context, queue string, topics []string) error

	// OpenOrderedReceiver is [Transport.OpenReceiver] with these promises:
	//
	//   - Receive returns a group's messages in order, also after a failure.
	//   - While one is unsettled, no other ordered receiver gets any of its group,
	//     and nor does a later Receive, unless the receiver is [Exclusive].
	//   - Unsettled deliveries of one group hold up no other group.
	//
	// The bus acknowledges a group's deliveries in order, though it may do so in
	// calls that overlap. When it releases one, it releases all that follow it.
	// If the queue cannot keep order, the error matches errors.ErrUnsupported,
	// here or from Receive, and says what to do about it.
	OpenOrderedReceiver(ctx context.Context, queue string, prefetch int) (Receiver, error)
}

// OrderPlanner is an [Orderer] whose queues need more, to keep order, than others do.
type OrderPlanner interface {
	// OrderedTopology is [Planner.Topology] for DeclareOrdered.
	OrderedTopology(queue string, topics []string) ([]Resource, error)

	// InspectOrder fails if an ordered receiver could not read the queue, and finds
	// what else would break its order. It takes no message.
	InspectOrder(ctx context.Context, queue string) ([]blobstore.Finding, error)
}

// Exclusive is an ordered [Receiver] whose broker knows nothing of groups, and
// keeps order by serving one receiver at a time. It delivers whatever the groups,
// up to a prefetch that it may choose itself, and the bus takes all of that. After
// a Release the bus starts no more of its deliveries and closes it, so a Release
// may leave the message for Close to hand back in order. Until then the bus goes
// on receiving, to keep those messages' blobs, also after an error.
type Exclusive interface {
	Exclusive()
}
