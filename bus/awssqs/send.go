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
	send, batchLimit := t.sendToQueue, queueLimit
	if to.Topic {
		send, batchLimit = t.publish, d.Limit
	}
	entries := make([]entry, len(msgs))
	var batch []*entry
	total := 0
	for i := range msgs {
		e := &entries[i]
		if e.err = t.prepare(ctx, d, msgs[i], e); e.err != nil {
			continue
		}
		if total += e.size; total > batchLimit {
			send(ctx, d.location, batch)
			batch, total = nil, e.size
		}
		batch = append(batch, e)
	}
	if len(batch) > 0 {
		send(ctx, d.location, batch)
	}
	for i := range entries {
		if e := &entries[i]; e.err != nil {
			t.discardObject(ctx, e)
			errs[i] = t.learnFromFailure(to, d, e)
		}
	}
}

func (t *Transport) prepare(ctx context.Context, d *destination, m transport.Outgoing, e *entry) error {
	fifo := isFIFO(d.Name)
	if e.foreign = d.Foreign && !onlyForClaimbus(&m.Envelope); e.foreign && fifo && m.Delay > 0 {
		return fmt.Errorf("sqs: a FIFO queue cannot hold a message back from the Extended Client: %w", errors.ErrUnsupported)
	}
	if e.foreign && (!isText(m.Body) || inlineSize(&m.Envelope) > d.Limit) {
		var err error
		if m.Envelope, e.object, err = t.offload(ctx, m.Envelope); err != nil {
			return err
		}
	}
	if e.size = inlineSize(&m.Envelope); e.size > d.Limit {
		return &transport.TooLargeError{Limit: d.Limit}
	}
	var due time.Time
	if fifo {
		deduplication := cloudqueue.DeduplicationID(&m)
		group := groupID(cmp.Or(m.Headers[transport.GroupHeader], defaultGroup))
		if m.Delay > 0 {
			// The receiver hides it until it is due, which would stall a shared group.
			group, due = deduplication, time.Now().Add(m.Delay)
		}
		e.group, e.deduplication = &group, &deduplication
	} else {
		e.delay = cloudqueue.Seconds(m.Delay)
	}
	e.wireMessage = encode(&m.Envelope, due)
	return nil
}

// groupID is name, or its digest where SQS would refuse it.
func groupID(name string) string {
	if len(name) > 128 || strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return cloudqueue.Digest(name)
	}
	return name
}

// learnFromFailure updates what is known of a destination that has changed
// since it was looked up, and returns the entry's error.
func (t *Transport) learnFromFailure(to transport.Address, d *destination, e *entry) error {
	if errors.Is(e.err, transport.ErrTooLarge) || errors.Is(e.err, transport.ErrUnavailable) {
		return e.err
	}
	limit := refusedLimit(e.err)
	if limit == 0 || limit >= d.Limit {
		t.destinations.CompareAndDelete(to, d)
		return e.err
	}
	lowered := *d
	lowered.Limit = limit
	t.destinations.Store(to, &lowered)
	if e.size <= limit || e.foreign { // a neighbour was the cause, or the next try offloads
		return fmt.Errorf("%w: the queue's size limit is lower than was known: %w", transport.ErrUnavailable, e.err)
	}
	return &transport.TooLargeError{Limit: limit}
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
		// A topic that does not exist has no subscriber to miss the message.
		if err = sendError(err); !errors.Is(err, transport.ErrNoRoute) {
			failBatch(batch, err)
		}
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
		var answered bool
		if e.err, answered = results[*entryID(i)]; !answered {
			e.err = fmt.Errorf("%w: %w", transport.ErrOutcomeUnknown, errNoResult)
		}
	}
}
