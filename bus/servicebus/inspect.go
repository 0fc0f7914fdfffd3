package servicebus

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
)

// Inspect implements [transport.Inspector].
func (t *Transport) Inspect(ctx context.Context, queue string) ([]blobstore.Finding, error) {
	q, err := t.describe(ctx, queue)
	if err != nil {
		return nil, err
	}
	var findings []blobstore.Finding
	report := func(dropsData bool, problem, fix string) {
		findings = append(findings, blobstore.Finding{Problem: problem, Fix: fix, DropsData: dropsData})
	}
	const forEver = 100 * 365 * 24 * 60 * 60 // "never" is the largest duration that .NET has
	if limit := cloudqueue.Value(q.MaxDeliveryCount); limit > 0 && limit < 1000 {
		report(true, fmt.Sprintf("after %d deliveries, which outages and deploys use up, a message moves to a queue that keeps no blob alive", limit),
			fmt.Sprintf("set MaxDeliveryCount to %d: claimbus keeps its own dead letters", unlimitedDeliveries))
	}
	if isShorter(q.DefaultMessageTimeToLive, forEver) {
		report(true, "messages expire after "+*q.DefaultMessageTimeToLive, "remove DefaultMessageTimeToLive (the basic tier cannot)")
	}
	if isShorter(q.AutoDeleteOnIdle, forEver) {
		report(true, "the queue is deleted when idle for "+*q.AutoDeleteOnIdle, "remove AutoDeleteOnIdle")
	}
	if isShorter(q.LockDuration, t.lease.Seconds()) {
		report(false, fmt.Sprintf("locks last %s, which is less than the lease of %v, so messages may be handled twice", *q.LockDuration, t.lease),
			"raise LockDuration, or lower lease= in the URL")
	}
	if cloudqueue.Value(q.RequiresSession) {
		report(false, "the queue requires sessions, which claimbus does not use", "create the queue without RequiresSession")
	}
	if cloudqueue.Value(q.EnablePartitioning) && cloudqueue.Value(q.RequiresDuplicateDetection) {
		report(false, "a partitioned queue with duplicate detection refuses batches", "create the queue with only one of the two")
	}
	err = t.eachSubscription(ctx, strings.ToLower(queue), func(topic, name string) error {
		counts, err := found(t.clients.Admin.GetSubscriptionRuntimeProperties(ctx, topic, name, nil))
		if err != nil {
			return err
		}
		if n := counts.DeadLetterMessageCount + counts.TransferDeadLetterMessageCount; n > 0 {
			report(true, fmt.Sprintf("%d events of topic %q never reached the queue, as happens while it is full or disabled", n, topic),
				fmt.Sprintf("move them to the queue from the dead-letter queues of subscription %q, which keep no blob alive", name))
		}
		return nil
	})
	return findings, err
}

var isoDuration = regexp.MustCompile(`^P(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?)?$`)

// isShorter reports whether an ISO 8601 duration is set, and below seconds.
func isShorter(duration *string, seconds float64) bool {
	parts := isoDuration.FindStringSubmatch(cloudqueue.Value(duration))
	if parts == nil {
		return false
	}
	for i, unit := range []float64{24 * 60 * 60, 60 * 60, 60, 1} {
		n, _ := strconv.ParseFloat(parts[i+1], 64)
		seconds -= n * unit
	}
	return seconds > 0
}
