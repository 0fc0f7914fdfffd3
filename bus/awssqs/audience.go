package awssqs

import (
	"context"
	"slices"
	"time"
)

// SNS takes a publish whether or not anyone listens, so the topic is asked.
const (
	recheckHeard   = 5 * time.Minute
	recheckUnheard = 10 * time.Second
	// audienceTimeout bounds how long the question holds up a finished publish.
	audienceTimeout = 10 * time.Second
)

// audience is the last answer for one topic.
type audience struct {
	none  bool
	until time.Time
}

// unheard reports whether a topic has no subscription of any kind. When in
// doubt, as for a role that may only publish, it has one.
func (t *Transport) unheard(ctx context.Context, topicARN string) bool {
	if known, ok := t.audiences.Load(topicARN); ok && time.Now().Before(known.(audience).until) {
		return known.(audience).none
	}
	answer := audience{until: time.Now().Add(recheckHeard)}
	if t.hasNoSubscription(ctx, topicARN) {
		answer = audience{none: true, until: time.Now().Add(recheckUnheard)}
	}
	t.audiences.Store(topicARN, answer)
	return answer.none
}

// hasNoSubscription lists the subscriptions only to confirm a count of zero,
// because the whole account may list just 30 times a second.
func (t *Transport) hasNoSubscription(ctx context.Context, topicARN string) bool {
	ctx, cancel := context.WithTimeout(ctx, audienceTimeout)
	defer cancel()
	attributes, err := t.topicAttributes(ctx, topicARN)
	if err != nil || attributes["SubscriptionsConfirmed"] != "0" {
		return false
	}
	subscriptions, err := t.subscriptions(ctx, topicARN)
	return err == nil && !slices.ContainsFunc(subscriptions, isActive)
}
