package kafka

import (
	"cmp"
	"context"

	"github.com/claimbus/claimbus/bus/transport"
)

// subscribe starts a queue at the end of a topic, or where its group already is.
func (t *Transport) subscribe(ctx context.Context, queue string, tp *topic) error {
	// The ends come first. If two instances both find no subscription, either's
	// start is then from before any event that is owed to the queue.
	ends, endsErr := t.ends(ctx, logsOf(tp))
	known, err := t.facts(ctx)
	if err != nil {
		return err
	}
	earlier, found := known.subscription(queue, tp.name)
	if found && !earlier.Ended {
		return nil
	}
	committed, err := t.commits(ctx, queue)
	if err = cmp.Or(endsErr, err); err != nil {
		return err
	}
	s := subscription{TopicID: tp.id.String(), Renewed: found}
	for _, log := range logsOf(tp) {
		start := ends[log]
		if commit, ok := committed.Lookup(log.topic, log.partition); ok && commit.At >= 0 && !s.Renewed {
			start = min(start, commit.At)
		}
		s.Start = append(s.Start, start)
	}
	return t.record(ctx, map[string]any{subscriptionKey(queue, tp.name): s})
}

// Unsubscribe implements [transport.Unsubscriber]. The events that the queue has
// not yet handled go with the subscription, since it has no copy of them.
func (t *Transport) Unsubscribe(ctx context.Context, queue, topic string) error {
	if err := t.checkNames(queue, topic); err != nil {
		return err
	}
	known, err := t.facts(ctx)
	if s, found := known.subscription(queue, topic); err != nil || !found || s.Ended {
		return err
	}
	return t.record(ctx, map[string]any{subscriptionKey(queue, topic): subscription{Ended: true}})
}

// Subscribers implements [transport.SubscriberLister].
func (t *Transport) Subscribers(ctx context.Context, topic string) ([]string, error) {
	known, err := t.facts(ctx)
	return known.subscribersOf(topic), err
}

// sources are the topics that a queue's receivers read, with its own first.
func (t *Transport) sources(ctx context.Context, queue string) ([]*topic, facts, error) {
	if err := t.checkNames(queue); err != nil {
		return nil, nil, err
	}
	own, err := t.lookUp(ctx, queue)
	if err != nil {
		return nil, nil, err
	}
	topics := []*topic{own}
	if transport.IsReplyQueue(queue) {
		return topics, nil, nil
	}
	known, err := t.facts(ctx)
	if err != nil {
		return nil, nil, err
	}
	for _, name := range append([]string{delayTopic(queue)}, known.topicsOf(queue)...) {
		tp, err := t.lookUp(ctx, name)
		if unless(err, transport.ErrNoRoute) != nil {
			return nil, nil, err
		}
		if err == nil && name != queue {
			topics = append(topics, tp)
		}
	}
	return topics, known, nil
}
