package awssqs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

func (t *Transport) queueSettings(name string) map[string]string {
	settings := map[string]string{
		"MessageRetentionPeriod": fmt.Sprint(cloudqueue.Seconds(maxRetention)),
		"VisibilityTimeout":      fmt.Sprint(cloudqueue.Seconds(t.lease)),
	}
	if isFIFO(name) {
		settings["FifoQueue"] = "true"
	}
	return settings
}

func topicSettings(name string) map[string]string {
	if isFIFO(name) {
		return map[string]string{"FifoTopic": "true"}
	}
	return nil
}

func subscriptionSettings() map[string]string { return map[string]string{"RawMessageDelivery": "true"} }

// Topology implements [transport.Planner].
func (t *Transport) Topology(queue string, topics []string) ([]transport.Resource, error) {
	q, err := t.Route(transport.Address{Name: queue})
	if err != nil {
		return nil, err
	}
	plan := []transport.Resource{{Kind: "queue", Name: q.Name, Settings: t.queueSettings(q.Name)}}
	for _, topic := range slices.Compact(slices.Sorted(slices.Values(topics))) {
		if _, err := t.Route(transport.Address{Name: topic, Topic: true}); err != nil {
			return nil, err
		}
		if !arn.IsARN(topic) {
			plan = append(plan, transport.Resource{Kind: "topic", Name: topic, Settings: topicSettings(topic)})
		}
		link := topic + " -> " + q.Name
		plan = append(plan,
			transport.Resource{Kind: "queue policy", Name: link, Settings: map[string]string{
				"Principal": "sns.amazonaws.com", "Action": "sqs:SendMessage", "aws:SourceArn": topic,
			}},
			transport.Resource{Kind: "subscription", Name: link, Settings: subscriptionSettings()})
	}
	return plan, nil
}

// Declare implements [transport.Transport]. A queue given by its URL, or a topic
// by its ARN, must exist.
func (t *Transport) Declare(ctx context.Context, queue string, topics []string) error {
	if _, err := t.Topology(queue, topics); err != nil {
		return err
	}
	queueURL, err := t.queueURL(ctx, queue)
	if errors.Is(err, transport.ErrNoRoute) {
		queueURL, err = t.createQueue(ctx, queue)
	}
	if err != nil || len(topics) == 0 {
		return err
	}
	topicARNs := slices.Clone(topics)
	for i, topic := range topics {
		if arn.IsARN(topic) {
			continue
		}
		out, err := t.clients.SNS.CreateTopic(ctx, &sns.CreateTopicInput{Name: &topic, Attributes: topicSettings(topic)})
		if err != nil {
			return classify(err)
		}
		topicARNs[i] = aws.ToString(out.TopicArn)
	}
	// The permission comes first: without it, SNS drops messages in silence.
	queueARN, err := t.allowTopics(ctx, queueURL, topicARNs)
	if err != nil {
		return err
	}
	for _, topicARN := range topicARNs {
		if err := t.subscribe(ctx, topicARN, queueARN); err != nil {
			return err
		}
	}
	return nil
}

func (t *Transport) createQueue(ctx context.Context, name string) (string, error) {
	out, err := t.clients.SQS.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: &name, Attributes: t.queueSettings(name)})
	if errors.As(err, new(*types.QueueNameExists)) {
		return t.queueURL(ctx, name) // another process was quicker, with other settings
	} else if err != nil {
		return "", classify(err)
	}
	return aws.ToString(out.QueueUrl), nil
}

// allowTopics adds topics to the queue's policy. SQS has no conditional write,
// so it reads the policy back until no other writer has undone the change.
func (t *Transport) allowTopics(ctx context.Context, queueURL string, topicARNs []string) (queueARN string, err error) {
	pauses := pause.Backoff(100*time.Millisecond, 5*time.Second)
	for {
		attributes, err := t.queueAttributes(ctx, queueURL)
		if err != nil {
			return "", err
		}
		policy, err := parsePolicy(attributes["Policy"])
		if err != nil || !policy.allow(topicARNs) {
			return attributes["QueueArn"], err
		}
		text, err := policy.format(attributes["QueueArn"])
		if err != nil {
			return "", err
		}
		in := &sqs.SetQueueAttributesInput{QueueUrl: &queueURL, Attributes: map[string]string{"Policy": text}}
		if _, err := t.clients.SQS.SetQueueAttributes(ctx, in); err != nil {
			return "", classify(err)
		}
		if err := pause.For(ctx, pauses.NextBackOff()); err != nil {
			return "", err
		}
	}
}

// subscribe leaves an existing subscription, and its filter, as they are.
func (t *Transport) subscribe(ctx context.Context, topicARN, queueARN string) error {
	if existing, err := t.subscription(ctx, topicARN, queueARN); existing != "" || err != nil && !errors.Is(err, transport.ErrDenied) {
		return err
	}
	_, err := t.clients.SNS.Subscribe(ctx, &sns.SubscribeInput{
		TopicArn: &topicARN, Protocol: new("sqs"), Endpoint: &queueARN, Attributes: subscriptionSettings(),
	})
	return classify(err)
}

// subscription returns the ARN of a queue's subscription to a topic, or "".
func (t *Transport) subscription(ctx context.Context, topicARN, queueARN string) (string, error) {
	pages := sns.NewListSubscriptionsByTopicPaginator(t.clients.SNS, &sns.ListSubscriptionsByTopicInput{TopicArn: &topicARN})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return "", classify(err)
		}
		for _, s := range page.Subscriptions {
			// One that is pending or deleted has a word in place of its ARN.
			if found := aws.ToString(s.SubscriptionArn); aws.ToString(s.Endpoint) == queueARN && arn.IsARN(found) {
				return found, nil
			}
		}
	}
	return "", nil
}

// Remove implements [transport.Remover]. Topics stay, since others share them.
func (t *Transport) Remove(ctx context.Context, queue string) error {
	queueURL, attributes, err := t.describe(ctx, queue)
	if err != nil {
		return ignoreMissing(err)
	}
	policy, err := parsePolicy(attributes["Policy"])
	if err != nil {
		return err
	}
	if len(policy.topics) > 0 && t.clients.SNS == nil {
		return errors.New("sqs: removing the queue's subscriptions needs Clients.SNS")
	}
	for _, topicARN := range policy.topics {
		subscription, err := t.subscription(ctx, topicARN, attributes["QueueArn"])
		if subscription != "" {
			_, err = t.clients.SNS.Unsubscribe(ctx, &sns.UnsubscribeInput{SubscriptionArn: &subscription})
			err = classify(err)
		}
		if ignoreMissing(err) != nil {
			return err
		}
	}
	t.destinations.Delete(transport.Address{Name: queue})
	_, err = t.clients.SQS.DeleteQueue(ctx, &sqs.DeleteQueueInput{QueueUrl: &queueURL})
	return ignoreMissing(classify(err))
}

func ignoreMissing(err error) error {
	if errors.Is(err, transport.ErrNoRoute) {
		return nil
	}
	return err
}
