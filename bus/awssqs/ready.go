package awssqs

import (
	"context"
	"fmt"
	"strconv"

	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
	"github.com/claimbus/claimbus/bus/transport"
)

// Ready implements [transport.Transport].
//
// A message in flight is left out because it is back within longestLease, and so
// for the next probe, if its consumer dies. A queue whose own visibility timeout
// is longer may have consumers that hide it for longer, so there it counts.
func (t *Transport) Ready(ctx context.Context, queue string) (int, error) {
	_, attributes, err := t.describe(ctx, queue)
	if err != nil {
		return 0, err
	}
	counts := []string{"ApproximateNumberOfMessages"}
	if timeout, _ := strconv.Atoi(attributes["VisibilityTimeout"]); timeout > int(cloudqueue.Seconds(longestLease)) {
		counts = append(counts, "ApproximateNumberOfMessagesNotVisible")
	}
	ready := 0
	for _, name := range counts {
		n, err := strconv.Atoi(attributes[name])
		if err != nil {
			return 0, fmt.Errorf("%w: read the queue's %s: %w", transport.ErrUnavailable, name, err)
		}
		ready += n
	}
	return ready, nil
}
