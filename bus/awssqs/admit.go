package awssqs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

// policyDelay is how long AWS may take to apply a change to a queue's policy.
const policyDelay = time.Minute

// admit lets topics send to the queue. If its policy is full, topics that the
// queue no longer subscribes to make room.
func (t *Transport) admit(ctx context.Context, queueURL string, attributes map[string]string, topicARNs []string) error {
	full := t.editPolicy(ctx, queueURL, topicARNs, nil)
	if !errors.Is(full, errPolicyFull) {
		return full
	}
	policy, err := parsePolicy(attributes["Policy"])
	if err != nil {
		return err
	}
	policy.edit(nil, topicARNs)
	_, unused, err := t.splitBySubscription(ctx, policy.topics, attributes["QueueArn"])
	if err != nil {
		return err
	}
	if err := t.editPolicy(ctx, queueURL, topicARNs, unused); err != nil {
		return err
	}
	// Another process may have been between admitting one of them and subscribing.
	used, _, err := t.splitBySubscription(ctx, unused, attributes["QueueArn"])
	if err != nil {
		return err
	}
	return t.editPolicy(ctx, queueURL, used, nil)
}

// splitBySubscription takes a topic whose subscriptions are hidden for a used one.
func (t *Transport) splitBySubscription(ctx context.Context, topicARNs []string, queueARN string) (used, unused []string, err error) {
	for _, topicARN := range topicARNs {
		switch subscription, err := t.subscription(ctx, topicARN, queueARN); {
		case subscription != "" || errors.Is(err, transport.ErrDenied):
			used = append(used, topicARN)
		case err != nil:
			return nil, nil, err
		default:
			unused = append(unused, topicARN)
		}
	}
	return used, unused, nil
}

// editPolicy adds and removes topics. SQS has no conditional write, so it reads
// the policy back until no other writer has undone the change.
func (t *Transport) editPolicy(ctx context.Context, queueURL string, add, remove []string) error {
	pauses := pause.Backoff(100*time.Millisecond, 5*time.Second)
	for {
		attributes, err := t.queueAttributes(ctx, queueURL)
		if err != nil {
			return err
		}
		policy, err := parsePolicy(attributes["Policy"])
		if err != nil {
			return err
		}
		before := slices.Clone(policy.topics)
		policy.edit(add, remove)
		if slices.Equal(policy.topics, before) {
			return nil
		}
		text, err := policy.format(attributes["QueueArn"])
		if err != nil {
			return err
		}
		_, err = t.clients.SQS.SetQueueAttributes(ctx, &sqs.SetQueueAttributesInput{QueueUrl: &queueURL, Attributes: map[string]string{"Policy": text}})
		if codeOf(err) == "OverLimit" {
			return fmt.Errorf("%w: %w", errPolicyFull, err)
		} else if err != nil {
			return classify(err)
		}
		if err := pause.For(ctx, pauses.NextBackOff()); err != nil {
			return err
		}
	}
}

// awaitPolicy returns once the queue's last change is certainly in force. Until
// then SNS may drop its events, and nothing shows that. It goes by the service's
// own times, so that a second try, or a second process, waits only the rest.
func (t *Transport) awaitPolicy(ctx context.Context, queueURL string) error {
	out, err := t.clients.SQS.GetQueueAttributes(ctx, &sqs.GetQueueAttributesInput{QueueUrl: &queueURL, AttributeNames: []types.QueueAttributeName{
		types.QueueAttributeNameCreatedTimestamp, types.QueueAttributeNameLastModifiedTimestamp,
	}})
	if err != nil {
		return classify(err)
	}
	created, _ := strconv.ParseInt(out.Attributes["CreatedTimestamp"], 10, 64)
	modified, _ := strconv.ParseInt(out.Attributes["LastModifiedTimestamp"], 10, 64)
	if modified <= created {
		return nil
	}
	now, ok := awsmiddleware.GetServerTime(out.ResultMetadata)
	if !ok {
		now = time.Now()
	}
	inForce := time.Unix(modified+1, 0).Add(policyDelay) // the time was rounded down
	if err := pause.For(ctx, min(inForce.Sub(now), policyDelay)); err != nil {
		return fmt.Errorf("%w: the queue is subscribed, but AWS takes up to a minute to apply its new policy: %w", transport.ErrUnavailable, err)
	}
	return nil
}
