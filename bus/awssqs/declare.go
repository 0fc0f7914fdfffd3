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
		if isFIFO(q.Name) && !isFIFO(topic) {
			return nil, fmt.Errorf(`sqs: the FIFO queue %s cannot subscribe to the standard topic %s; use a topic whose name ends in ".fifo", or a standard queue`, q.Name, topic)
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

// progress is what a Declare has done. After a passing failure the next one
// goes on from there: under throttling, starting again might never reach the end.
type progress struct {
	topicARNs  map[string]string // by name
	subscribed map[string]bool   // by the topic's ARN
	stopped    time.Time
}

// progressLasts is far longer than the pause between two tries.
const progressLasts = 5 * time.Minute

// Declare implements [transport.Transport]. A queue given by its URL, or a topic
// by its ARN, must exist. It takes a minute if it adds a topic to a queue that
// exists, because AWS may take that long to let the topic in.
func (t *Transport) Declare(ctx context.Context, queue string, topics []string) error {
	if _, err := t.Topology(queue, topics); err != nil {
		return err
	}
	if len(topics) == 0 {
		_, err := t.ensureQueue(ctx, queue, nil)
		return err
	}
	done := &progress{topicARNs: map[string]string{}, subscribed: map[string]bool{}}
	if earlier, ok := t.unfinished.LoadAndDelete(queue); ok && time.Since(earlier.(*progress).stopped) < progressLasts {
		done = earlier.(*progress)
	}
	err := t.declareWithTopics(ctx, queue, topics, done)
	if errors.Is(err, transport.ErrUnavailable) || errors.Is(err, context.DeadlineExceeded) {
		done.stopped = time.Now()
		t.unfinished.Store(queue, done)
	}
	return err
}

func (t *Transport) declareWithTopics(ctx context.Context, queue string, topics []string, done *progress) error {
	topicARNs, err := t.ensureTopics(ctx, topics, done)
	if err != nil {
		return err
	}
	queueURL, err := t.ensureQueue(ctx, queue, topicARNs)
	if err != nil {
		return err
	}
	attributes, err := t.queueAttributes(ctx, queueURL)
	if err != nil {
		return err
	}
	if shutsOutSNS(attributes) {
		return fmt.Errorf("sqs: %s: %s", managedKeyProblem, managedKeyFix)
	}
	// The permission comes first: without it, SNS drops messages in silence.
	if err := t.admit(ctx, queueURL, attributes, topicARNs); err != nil {
		return err
	}
	for _, topicARN := range topicARNs {
		if done.subscribed[topicARN] {
			continue
		}
		if err := t.subscribe(ctx, topicARN, attributes["QueueArn"]); err != nil {
			return err
		}
		done.subscribed[topicARN] = true
	}
	// Another process's edit of the policy may have undone ours meanwhile.
	if err := t.editPolicy(ctx, queueURL, topicARNs, nil); err != nil || !onAWS(queueURL) {
		return err
	}
	return t.awaitPolicy(ctx, queueURL)
}

func (t *Transport) ensureTopics(ctx context.Context, topics []string, done *progress) (topicARNs []string, err error) {
	for _, topic := range topics {
		if arn.IsARN(topic) {
			done.topicARNs[topic] = topic
		}
		if done.topicARNs[topic] == "" {
			out, err := t.clients.SNS.CreateTopic(ctx, &sns.CreateTopicInput{Name: &topic, Attributes: topicSettings(topic)}, whenThrottled)
			if err != nil {
				return nil, classify(err)
			}
			done.topicARNs[topic] = aws.ToString(out.TopicArn)
		}
		topicARNs = append(topicARNs, done.topicARNs[topic])
	}
	return topicARNs, nil
}

// newQueueDelay is how long a new queue may seem not to exist.
const newQueueDelay = time.Second

// ensureQueue returns the URL of a queue that is ready for use.
func (t *Transport) ensureQueue(ctx context.Context, queue string, topicARNs []string) (string, error) {
	queueURL, err := t.queueURL(ctx, queue)
	if !errors.Is(err, transport.ErrNoRoute) {
		return queueURL, err
	}
	settings := t.queueSettings(queue)
	if len(topicARNs) > 0 { // a policy that the queue is born with needs no waiting for
		settings["Policy"], err = firstPolicy(queue, topicARNs)
		if err != nil {
			return "", err
		}
	}
	out, err := t.clients.SQS.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: &queue, Attributes: settings})
	if errors.As(err, new(*types.QueueNameExists)) { // another process was quicker, with other settings
		if err := pause.For(ctx, newQueueDelay); err != nil {
			return "", err
		}
		return t.queueURL(ctx, queue)
	} else if codeOf(err) == "OverLimit" {
		return "", fmt.Errorf("%w: %w", errPolicyFull, err)
	} else if err != nil {
		return "", classify(err)
	}
	queueURL = aws.ToString(out.QueueUrl)
	if onAWS(queueURL) {
		err = pause.For(ctx, newQueueDelay)
	}
	return queueURL, err
}

// firstPolicy is for a queue that has no ARN yet. A queue's policy applies to
// that queue alone, whatever its wildcards match.
func firstPolicy(queue string, topicARNs []string) (string, error) {
	topic, err := arn.Parse(topicARNs[0])
	if err != nil {
		return "", fmt.Errorf("%w: SNS gave a topic no ARN: %w", transport.ErrUnavailable, err)
	}
	policy := newPolicy()
	policy.edit(topicARNs, nil)
	return policy.format(arn.ARN{Partition: topic.Partition, Service: "sqs", Region: "*", AccountID: "*", Resource: queue}.String())
}

// Remove implements [transport.Remover]. Topics stay, since others share them.
func (t *Transport) Remove(ctx context.Context, queue string) error {
	t.unfinished.Delete(queue)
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
		if err := t.unsubscribe(ctx, topicARN, attributes["QueueArn"]); err != nil {
			return err
		}
	}
	t.destinations.Delete(transport.Address{Name: queue})
	_, err = t.clients.SQS.DeleteQueue(ctx, &sqs.DeleteQueueInput{QueueUrl: &queueURL})
	return ignoreMissing(classify(err))
}
