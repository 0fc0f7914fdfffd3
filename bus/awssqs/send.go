package awssqs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	snstypes "github.com/aws/aws-sdk-go-v2/service/sns/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
	"github.com/claimbus/claimbus/bus/transport"
)

// defaultGroup keeps the messages that name no group in one order.
const defaultGroup = "default"

// entry is a message that is ready to go.
type entry struct {
	wireMessage
	size                 int
	delay                int32
	group, deduplication *string // for FIFO only
	foreign              bool    // the Extended Client must be able to read it
	object               string  // the key of the body, if that went to the bucket
	err                  error
}

// Send implements [transport.Transport].
func (t *Transport) Send(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	d, err := t.destination(ctx, to)
	if err != nil {
		transport.FailAll(errs, err)
		return
	}
	entries := make([]entry, len(msgs))
	var batch []*entry
	total := 0
	for i := range msgs {
		e := &entries[i]
		e.err = t.prepare(ctx, d, msgs[i], e)
		if e.err != nil {
			continue
		}
		if total+e.size > d.batchLimit {
			t.sendBatch(ctx, to, d, batch)
			batch = nil
			total = 0
		}
		batch = append(batch, e)
		total += e.size
	}
	if len(batch) > 0 {
		t.sendBatch(ctx, to, d, batch)
	}
	for i := range entries {
		errs[i] = t.outcome(ctx, to, d, &entries[i])
	}
}

func (t *Transport) sendBatch(ctx context.Context, to transport.Address, d *destination, batch []*entry) {
	if to.Topic {
		t.publish(ctx, d.location, batch)
	} else {
		t.sendToQueue(ctx, d.location, batch)
	}
	t.learnLimit(ctx, to, d, batch)
}

// outcome is what the sender of an entry is told.
func (t *Transport) outcome(ctx context.Context, to transport.Address, d *destination, e *entry) error {
	if e.err == nil {
		if to.Topic && t.unheard(ctx, d.location) {
			return transport.ErrNoSubscriber
		}
		return nil
	}
	t.discardObject(ctx, e)
	switch {
	case !errors.Is(e.err, transport.ErrNoRoute):
		return e.err
	case !to.Topic:
		t.destinations.CompareAndDelete(to, d) // it may come back with other settings
		return e.err
	case arn.IsARN(to.Name):
		return fmt.Errorf("sqs: the topic %s does not exist, and one that is named by its ARN is never created: %w", to.Name, e.err)
	}
	return transport.ErrNoSubscriber // its first subscriber creates it
}

func (t *Transport) prepare(ctx context.Context, d *destination, m transport.Outgoing, e *entry) error {
	fifo := isFIFO(d.Name)
	e.foreign = d.Foreign && !onlyForClaimbus(&m.Envelope)
	if e.foreign {
		var err error
		m.Envelope, e.object, err = t.forExtendedClient(ctx, d, m)
		if err != nil {
			return err
		}
	}
	e.size = inlineSize(&m.Envelope)
	if e.size > d.Limit {
		return &transport.TooLargeError{Limit: d.Limit}
	}
	var due time.Time
	if fifo {
		deduplication := cloudqueue.DeduplicationID(&m)
		group := groupID(cmp.Or(m.Headers[transport.GroupHeader], defaultGroup))
		if m.Delay > 0 {
			// The receiver hides it until it is due, which would stall a shared group.
			group = deduplication
			due = time.Now().Add(m.Delay)
		}
		e.group = &group
		e.deduplication = &deduplication
	} else {
		e.delay = cloudqueue.Seconds(m.Delay)
	}
	e.wireMessage = encode(&m.Envelope, due, e.foreign)
	return nil
}

// groupID is name, or its digest where SQS would refuse it.
func groupID(name string) string {
	if len(name) > 128 || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return cloudqueue.Digest(name)
	}
	return name
}

// The SDK does not send twice, whatever the caller's client is set to: only
// then does a refusal prove that the message was not accepted.

func (t *Transport) sendToQueue(ctx context.Context, queueURL string, batch []*entry) {
	in := &sqs.SendMessageBatchInput{QueueUrl: &queueURL}
	for i, e := range batch {
		attributes := make(map[string]types.MessageAttributeValue, len(e.attributes))
		for name, value := range e.attributes {
			attributes[name] = types.MessageAttributeValue{DataType: new(dataType(name, value)), StringValue: &value}
		}
		in.Entries = append(in.Entries, types.SendMessageBatchRequestEntry{
			Id: entryID(i), MessageBody: &e.body, MessageAttributes: attributes,
			DelaySeconds: e.delay, MessageGroupId: e.group, MessageDeduplicationId: e.deduplication,
		})
	}
	out, err := t.clients.SQS.SendMessageBatch(ctx, in, func(o *sqs.Options) { o.Retryer = aws.NopRetryer{} })
	if err != nil {
		failBatch(batch, sendError(err))
		return
	}
	results := map[string]error{}
	for _, s := range out.Successful {
		results[aws.ToString(s.Id)] = nil
	}
	for _, f := range out.Failed {
		results[aws.ToString(f.Id)] = sendEntryError(f.Code, f.Message, f.SenderFault)
	}
	finishBatch(batch, results)
}

func (t *Transport) publish(ctx context.Context, topicARN string, batch []*entry) {
	in := &sns.PublishBatchInput{TopicArn: &topicARN}
	for i, e := range batch {
		attributes := make(map[string]snstypes.MessageAttributeValue, len(e.attributes))
		for name, value := range e.attributes {
			attributes[name] = snstypes.MessageAttributeValue{DataType: new(dataType(name, value)), StringValue: &value}
		}
		in.PublishBatchRequestEntries = append(in.PublishBatchRequestEntries, snstypes.PublishBatchRequestEntry{
			Id: entryID(i), Message: &e.body, MessageAttributes: attributes,
			MessageGroupId: e.group, MessageDeduplicationId: e.deduplication,
		})
	}
	out, err := t.clients.SNS.PublishBatch(ctx, in, func(o *sns.Options) { o.Retryer = aws.NopRetryer{} })
	if err != nil {
		failBatch(batch, sendError(err))
		return
	}
	results := map[string]error{}
	for _, published := range out.Successful {
		results[aws.ToString(published.Id)] = nil
	}
	for _, failed := range out.Failed {
		results[aws.ToString(failed.Id)] = sendEntryError(failed.Code, failed.Message, failed.SenderFault)
	}
	finishBatch(batch, results)
}

func entryID(i int) *string { return new(strconv.Itoa(i)) }

func failBatch(batch []*entry, err error) {
	for _, e := range batch {
		e.err = err
	}
}

func finishBatch(batch []*entry, results map[string]error) {
	for i, e := range batch {
		err, answered := results[*entryID(i)]
		if !answered {
			err = fmt.Errorf("%w: %w", transport.ErrOutcomeUnknown, errNoResult)
		}
		e.err = err
	}
}
