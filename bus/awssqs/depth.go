package awssqs

import (
	"context"
	"path"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/claimbus/claimbus/bus/transport"
)

// Depth implements [transport.Measurer]. SQS tells the age of the oldest message
// only to CloudWatch.
func (t *Transport) Depth(ctx context.Context, queue string) (transport.Depth, error) {
	_, attributes, err := t.describe(ctx, queue)
	count := func(name string) int64 {
		n, err := strconv.ParseInt(attributes[name], 10, 64)
		if err != nil {
			return transport.Unknown
		}
		return n
	}
	return transport.Depth{
		Waiting:   count("ApproximateNumberOfMessages"),
		Delayed:   count("ApproximateNumberOfMessagesDelayed"),
		InFlight:  count("ApproximateNumberOfMessagesNotVisible"),
		Consumers: transport.Unknown,
	}, err
}

// Queues implements [transport.QueueLister]. It needs sqs:ListQueues.
func (t *Transport) Queues(ctx context.Context) (names []string, err error) {
	// Without MaxResults, SQS stops at 1,000 queues and gives no token.
	pages := sqs.NewListQueuesPaginator(t.clients.SQS, &sqs.ListQueuesInput{MaxResults: new(int32(1000))})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, classify(err)
		}
		for _, queueURL := range page.QueueUrls {
			names = append(names, path.Base(queueURL))
		}
	}
	return names, nil
}
