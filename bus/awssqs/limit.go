package awssqs

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/claimbus/claimbus/bus/transport"
)

// leastLimit is the lowest MaximumMessageSize of a queue or a topic.
const leastLimit = 1024

var limitInRefusal = regexp.MustCompile(`(?:must be shorter|cannot be longer) than (\d+) bytes`)

// refusedForSize knows the words of both services, for a message and for a batch.
func refusedForSize(err error) bool {
	return err != nil && (codeOf(err) == "BatchRequestTooLong" ||
		limitInRefusal.MatchString(err.Error()) || strings.Contains(err.Error(), "Message too long"))
}

// learnLimit lowers what a destination is known to take if it refused any of a
// batch for its size, and tells the sender of each such entry what to do next.
func (t *Transport) learnLimit(ctx context.Context, to transport.Address, d *destination, batch []*entry) {
	total := 0
	for _, e := range batch {
		total += e.size
	}
	limit := 0
	for _, e := range batch {
		if !refusedForSize(e.err) {
			continue
		}
		if limit == 0 {
			limit = t.limitBehind(ctx, to, d, e.err, total)
			lowered := *d
			lowered.Limit = min(d.Limit, limit)
			if to.Topic || codeOf(e.err) == "BatchRequestTooLong" {
				lowered.batchLimit = min(d.batchLimit, limit)
			}
			t.destinations.Store(to, &lowered)
		}
		switch {
		case limit >= total: // nothing was learned, so another try would end the same way
			e.err = fmt.Errorf("%w: %w", transport.ErrTooLarge, e.err)
		case e.size <= limit || e.foreign: // a neighbour was the cause, or the next try offloads
			e.err = fmt.Errorf("%w: the size limit is lower than was known: %w", transport.ErrUnavailable, e.err)
		default:
			e.err = &transport.TooLargeError{Limit: limit}
		}
	}
}

// limitBehind finds the limit for which size bytes were refused. SQS names it.
// SNS does not, and a role that may not read it closes in by halves.
func (t *Transport) limitBehind(ctx context.Context, to transport.Address, d *destination, refusal error, size int) int {
	if match := limitInRefusal.FindStringSubmatch(refusal.Error()); match != nil {
		if limit, err := strconv.Atoi(match[1]); err == nil {
			return limit
		}
	}
	if to.Topic {
		attributes, _ := t.topicAttributes(ctx, d.location)
		if limit, err := strconv.Atoi(attributes["MaximumMessageSize"]); err == nil && limit < size {
			return limit
		}
	}
	return max(size/2, leastLimit)
}
