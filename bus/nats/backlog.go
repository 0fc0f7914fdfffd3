package nats

import (
	"context"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/natsconf"
)

// consumersOf describes a queue's own consumer, and then its subscriptions.
func (t *Transport) consumersOf(ctx context.Context, conn *natsconf.Conn, queue string) ([]*jetstream.ConsumerInfo, error) {
	own, err := consumerInfo(ctx, conn, t.names.consumerOf(queue))
	if err != nil {
		return nil, queueError(queue, err)
	}
	topics, err := t.topicsOf(ctx, conn, queue)
	if err != nil {
		return nil, err
	}
	all := []*jetstream.ConsumerInfo{own}
	for _, topic := range topics {
		subscription := t.names.subscription(queue, topic)
		info, err := consumerInfo(ctx, conn, subscription)
		if err != nil {
			return nil, unavailableIfMissing(subscription, err)
		}
		all = append(all, info)
	}
	return all, nil
}

func firstUnacknowledged(info *jetstream.ConsumerInfo) uint64 {
	return max(info.AckFloor.Stream+1, info.Config.OptStartSeq)
}

func unacknowledged(info *jetstream.ConsumerInfo) int {
	return int(info.NumPending) + info.NumAckPending
}

// contents is what is due in a queue's own stream, delivered or not.
type contents struct {
	count int
	// oldest is no later than when any delayed message among them fell due, or than now.
	oldest time.Time
}

// contentsOf asks the stream, since its consumer may lag behind a send, and knows
// nothing of a delayed message that the server has failed to move.
func (t *Transport) contentsOf(ctx context.Context, conn *natsconf.Conn, queue string) (contents, error) {
	place := t.names.placeOf(transport.Address{Name: queue})
	prompt, err := countBySubject(ctx, conn, place.stream, place.subject)
	if err != nil {
		return contents{}, queueError(queue, err)
	}
	c := contents{count: int(prompt.State.Subjects[place.subject]), oldest: prompt.TimeStamp}
	if place.shared {
		return c, nil
	}
	// In the order in which a message moves, so that it is seen at least once.
	overdue, err := t.overdue(ctx, conn, queue, prompt, prompt.TimeStamp)
	if err != nil {
		return contents{}, queueError(queue, err)
	}
	moved, err := countBySubject(ctx, conn, place.stream, t.names.due(queue)+"*")
	if err != nil {
		return contents{}, queueError(queue, err)
	}
	for _, subject := range overdue {
		moved.State.Subjects[subject] = 1
	}
	for subject, count := range moved.State.Subjects {
		c.count += int(count)
		if due := dueTime(subject); due.Before(c.oldest) {
			c.oldest = due
		}
	}
	return c, nil
}

// Ready implements [transport.Transport]. JetStream counts a message that was
// released, or whose receiver died, as delivered. So this counts all that are
// not acknowledged, less those that this Transport knows to be in its own hands.
func (t *Transport) Ready(ctx context.Context, queue string) (int, error) {
	conn, err := t.connectFor(ctx, queue)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	consumers, err := t.consumersOf(ctx, conn, queue)
	if err != nil {
		return 0, err
	}
	own, err := t.contentsOf(ctx, conn, queue)
	if err != nil {
		return 0, err
	}
	ready := max(own.count-t.heldSince(t.names.consumerOf(queue), began), 0)
	for _, info := range consumers[1:] {
		ready += max(unacknowledged(info)-t.heldSince(consumer{info.Stream, info.Name}, began), 0)
	}
	return ready, nil
}

// Oldest implements [transport.Ager].
func (t *Transport) Oldest(ctx context.Context, queue string) (time.Time, error) {
	conn, err := t.connectFor(ctx, queue)
	if err != nil {
		return time.Time{}, err
	}
	own, err := t.contentsOf(ctx, conn, queue)
	if err != nil {
		return time.Time{}, err
	}
	consumers, err := t.consumersOf(ctx, conn, queue)
	if err != nil {
		return time.Time{}, err
	}
	oldest := own.oldest
	for i, info := range consumers {
		from := firstUnacknowledged(info)
		if i == 0 { // the queue's own stream holds nothing else
			from = 1
		}
		first, err := nextStored(ctx, conn, info.Stream, t.subjectOf(queue, info), from)
		if err != nil {
			return time.Time{}, err
		}
		if first != nil && first.Time.Before(oldest) {
			oldest = first.Time
		}
	}
	return oldest, nil
}

// subjectOf is where one of a queue's consumers finds messages that had no delay.
func (t *Transport) subjectOf(queue string, info *jetstream.ConsumerInfo) string {
	if _, topic, ok := parseSubscription(info.Name); ok {
		return t.names.topicSubject(topic)
	}
	return t.names.placeOf(transport.Address{Name: queue}).subject
}
