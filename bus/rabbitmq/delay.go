package rabbitmq

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus/transport"
)

// delaySteps are the delays that have a queue. Only the head of a queue
// expires, so each queue holds one delay, and other delays take several hops.
// The default retries are steps, so only their jitter takes further hops.
var delaySteps = []time.Duration{
	time.Second, 2 * time.Second, 4 * time.Second, 8 * time.Second, 15 * time.Second, 30 * time.Second,
	time.Minute, 3 * time.Minute, 10 * time.Minute, time.Hour, 6 * time.Hour, 24 * time.Hour,
}

// delayStep rounds a delay down to a step, or up to the first.
func delayStep(delay time.Duration) time.Duration {
	above, _ := slices.BinarySearch(delaySteps, delay+1)
	return delaySteps[max(above-1, 0)]
}

// destination is where to publish a message.
func destination(to transport.Address, delay time.Duration) (exchange, key string) {
	switch {
	case to.Topic:
		return to.Name, to.Name
	case delay > 0:
		return "", delayQueueName(to.Name, delayStep(delay))
	}
	return "", to.Name
}

func delayQueueName(queue string, step time.Duration) string {
	const longest = 100 // with the suffix, within longestNonASCIIName
	if len(queue) > longest {
		digest := sha256.Sum256([]byte(queue))
		queue = fmt.Sprintf("%s~%x", strings.ToValidUTF8(queue[:longest-32], ""), digest[:12])
	}
	return fmt.Sprintf("%s.claimbus-delay.%ds", queue, step/time.Second)
}

// delayQueue hands its messages to queue when they expire, and keeps each until
// that queue has confirmed it.
func delayQueue(queue string, step time.Duration) quorumQueue {
	return quorumQueue{name: delayQueueName(queue, step), args: amqp.Table{
		"x-queue-type":              "quorum",
		"x-message-ttl":             step.Milliseconds(),
		"x-dead-letter-exchange":    "",
		"x-dead-letter-routing-key": queue,
		"x-dead-letter-strategy":    "at-least-once",
		"x-overflow":                "reject-publish", // at-least-once needs it
	}}
}
