package awssqs

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sns/types"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/awsconf"
)

// whenThrottled repeats a call that SNS throttles, and no other. Its calls for
// subscriptions have low quotas, which a queue with many topics uses up alone.
func whenThrottled(o *sns.Options) {
	o.Retryer = retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts = 8
		o.MaxBackoff = 4 * time.Second
		o.RateLimiter = ratelimit.None
		o.Retryables = []retry.IsErrorRetryable{retry.IsErrorRetryableFunc(func(err error) aws.Ternary {
			return aws.BoolTernary(awsconf.Throttled(awsconf.Code(err)))
		})}
	})
}

// subscriptions lists all of a topic's subscriptions, or fails.
func (t *Transport) subscriptions(ctx context.Context, topicARN string, options ...func(*sns.Options)) ([]types.Subscription, error) {
	var all []types.Subscription
	pages := sns.NewListSubscriptionsByTopicPaginator(t.clients.SNS, &sns.ListSubscriptionsByTopicInput{TopicArn: &topicARN})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx, options...)
		if err != nil {
			return nil, classify(err)
		}
		if page.Subscriptions == nil {
			return nil, fmt.Errorf("%w: the answer of SNS holds no list of subscriptions", transport.ErrUnavailable)
		}
		all = append(all, page.Subscriptions...)
	}
	return all, nil
}

// isActive is false for a subscription that is pending or deleted, which has a
// word in place of its ARN.
func isActive(s types.Subscription) bool { return arn.IsARN(aws.ToString(s.SubscriptionArn)) }

// subscription returns the ARN of a queue's subscription to a topic, or "".
func (t *Transport) subscription(ctx context.Context, topicARN, queueARN string) (string, error) {
	all, err := t.subscriptions(ctx, topicARN, whenThrottled)
	for _, s := range all {
		if aws.ToString(s.Endpoint) == queueARN && isActive(s) {
			return *s.SubscriptionArn, nil
		}
	}
	return "", ignoreMissing(err)
}

// subscribe leaves an existing subscription, and its filter, as they are.
func (t *Transport) subscribe(ctx context.Context, topicARN, queueARN string) error {
	defer t.audiences.Delete(topicARN)
	existing, err := t.subscription(ctx, topicARN, queueARN)
	if existing != "" || err != nil && !errors.Is(err, transport.ErrDenied) {
		return err
	}
	out, err := t.clients.SNS.Subscribe(ctx, &sns.SubscribeInput{
		TopicArn: &topicARN, Protocol: new("sqs"), Endpoint: &queueARN, Attributes: subscriptionSettings(),
	}, whenThrottled)
	if err != nil {
		return fmt.Errorf("sqs: subscribe to %s: %w", topicARN, classify(err))
	}
	if state := aws.ToString(out.SubscriptionArn); !arn.IsARN(state) {
		return fmt.Errorf("%w: SNS calls the subscription to %s %q; the queue's own account must make or confirm it",
			transport.ErrUnavailable, topicARN, state)
	}
	return nil
}

func (t *Transport) unsubscribe(ctx context.Context, topicARN, queueARN string) error {
	defer t.audiences.Delete(topicARN)
	subscription, err := t.subscription(ctx, topicARN, queueARN)
	if subscription == "" {
		return err
	}
	_, err = t.clients.SNS.Unsubscribe(ctx, &sns.UnsubscribeInput{SubscriptionArn: &subscription}, whenThrottled)
	return ignoreMissing(classify(err))
}

// Unsubscribe implements [transport.Unsubscriber]. It also takes the topic out
// of the queue's policy.
func (t *Transport) Unsubscribe(ctx context.Context, queue, topic string) error {
	topicARN, err := t.topicARN(ctx, topic)
	if err != nil {
		return err
	}
	t.unfinished.Delete(queue)
	queueURL, attributes, err := t.describe(ctx, queue)
	if errors.Is(err, transport.ErrNoRoute) {
		return t.unsubscribeDeleted(ctx, queue, topicARN)
	} else if err != nil {
		return err
	}
	if err := t.unsubscribe(ctx, topicARN, attributes["QueueArn"]); err != nil {
		return err
	}
	return ignoreMissing(t.editPolicy(ctx, queueURL, nil, []string{topicARN}))
}

// unsubscribeDeleted removes a subscription that has outlived its queue, as SNS
// lets it. The queue can no longer tell its ARN.
func (t *Transport) unsubscribeDeleted(ctx context.Context, queue, topicARN string) error {
	if t.clients.STS == nil {
		return nil
	}
	queueARN, err := t.ownARN(ctx, "sqs", t.clients.SQS.Options().Region, path.Base(queue))
	if err != nil {
		return err
	}
	if isURL(queue) {
		queueARN.AccountID = path.Base(path.Dir(queue))
	}
	return t.unsubscribe(ctx, topicARN, queueARN.String())
}

// Subscribers implements [transport.SubscriberLister]. It leaves out what is
// not a queue, such as a function or an e-mail address.
func (t *Transport) Subscribers(ctx context.Context, topic string) ([]string, error) {
	topicARN, err := t.topicARN(ctx, topic)
	if err != nil {
		return nil, err
	}
	all, err := t.subscriptions(ctx, topicARN, whenThrottled)
	if err != nil {
		return nil, ignoreMissing(err)
	}
	var queues []string
	for _, s := range all {
		endpoint, err := arn.Parse(aws.ToString(s.Endpoint))
		if err == nil && endpoint.Service == "sqs" && aws.ToString(s.SubscriptionArn) != "Deleted" {
			queues = append(queues, endpoint.Resource)
		}
	}
	slices.Sort(queues)
	return slices.Compact(queues), nil
}
