package kafka

import (
	"slices"
	"strings"
	"time"

	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
)

// delaySuffix ends the name of a queue's delay topic.
const delaySuffix = ".claimbus-delay"

// delaySteps are the delays of a delay topic's partitions, and so a stored format.
// A partition has one delay, so its records fall due in their order. The default
// retries are steps.
var delaySteps = []time.Duration{
	time.Second, 3 * time.Second, 10 * time.Second, 30 * time.Second,
	time.Minute, 3 * time.Minute, 10 * time.Minute, time.Hour, 6 * time.Hour, 24 * time.Hour,
}

// DelaySteps implements [transport.DelayStepper].
func (t *Transport) DelaySteps() []time.Duration { return slices.Clone(delaySteps) }

// delayTopic names a queue's delay topic.
func delayTopic(queue string) string {
	if room := longestTopicName - len(delaySuffix); len(queue) > room {
		digest := cloudqueue.Digest(queue)[:24]
		queue = queue[:room-len(digest)] + digest
	}
	return queue + delaySuffix
}

// delayOf is how long after its time a record of a log is due.
func delayOf(log logID) time.Duration {
	if !strings.HasSuffix(log.topic, delaySuffix) || int(log.partition) >= len(delaySteps) {
		return 0
	}
	return delaySteps[log.partition]
}

// delayPartition rounds a delay down to a step, or up to the first.
func delayPartition(delay time.Duration) int32 {
	at, exact := slices.BinarySearch(delaySteps, delay)
	if !exact {
		at = max(at-1, 0)
	}
	return int32(at)
}
