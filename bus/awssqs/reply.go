package awssqs

import (
	"context"
	"errors"
	"path"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

var _ interface {
	transport.ReplyHost
	transport.ReplySweeper
} = (*Transport)(nil)

// longestListing is the most queues on a page. Unless it is asked for, SQS gives no next page.
const longestListing = 1000

func lapseTag(life time.Duration) map[string]string {
	return map[string]string{cloudqueue.LapseLabel: cloudqueue.LapseAfter(life)}
}

// CreateReplyQueue implements [transport.ReplyHost]. A tag says when it lapses.
func (t *Transport) CreateReplyQueue(ctx context.Context, queue string, life time.Duration) error {
	out, err := t.clients.SQS.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: &queue, Attributes: t.queueSettings(queue), Tags: lapseTag(life)})
	if err != nil || !onAWS(aws.ToString(out.QueueUrl)) {
		return classify(err)
	}
	return pause.For(ctx, newQueueDelay)
}

// RenewReplyQueue implements [transport.ReplyHost].
func (t *Transport) RenewReplyQueue(ctx context.Context, queue string, life time.Duration) error {
	queueURL, err := t.queueURL(ctx, queue)
	if err != nil {
		return err
	}
	_, err = t.clients.SQS.TagQueue(ctx, &sqs.TagQueueInput{QueueUrl: &queueURL, Tags: lapseTag(life)})
	return classify(err)
}

// RemoveReplyQueue implements [transport.ReplyHost].
func (t *Transport) RemoveReplyQueue(ctx context.Context, queue string) error {
	t.destinations.Delete(transport.Address{Name: queue})
	queueURL, err := t.queueURL(ctx, queue)
	if err != nil {
		return ignoreMissing(err)
	}
	_, err = t.clients.SQS.DeleteQueue(ctx, &sqs.DeleteQueueInput{QueueUrl: &queueURL})
	return ignoreMissing(classify(err))
}

// SweepReplyQueues implements [transport.ReplySweeper].
func (t *Transport) SweepReplyQueues(ctx context.Context) (failures error) {
	listing := &sqs.ListQueuesInput{QueueNamePrefix: new(transport.ReplyQueuePrefix), MaxResults: new(int32(longestListing))}
	for pages := sqs.NewListQueuesPaginator(t.clients.SQS, listing); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return classify(err)
		}
		errs := make([]error, len(page.QueueUrls))
		cloudqueue.Each(page.QueueUrls, errs, t.concurrency, func(queueURL string) error { return t.removeIfLapsed(ctx, queueURL) })
		for _, err := range errs {
			if failures == nil && !errors.Is(err, transport.ErrNoRoute) { // another sweep was quicker
				failures = err
			}
		}
	}
	return failures
}

func (t *Transport) removeIfLapsed(ctx context.Context, queueURL string) error {
	queue := path.Base(queueURL)
	if !transport.IsReplyQueue(queue) {
		return nil
	}
	out, err := t.clients.SQS.ListQueueTags(ctx, &sqs.ListQueueTagsInput{QueueUrl: &queueURL})
	if err != nil || !cloudqueue.HasLapsed(out.Tags[cloudqueue.LapseLabel]) {
		return classify(err)
	}
	return t.RemoveReplyQueue(ctx, queue)
}

// forgetLater keeps a process that answers ever new callers from growing.
func (t *Transport) forgetLater(to transport.Address) {
	if transport.IsReplyQueue(to.Name) {
		time.AfterFunc(time.Hour, func() { t.destinations.Delete(to) })
	}
}
