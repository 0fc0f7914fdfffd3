package awssqs_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus"
	. "github.com/claimbus/claimbus/bus/internal/queuetest" //nolint:revive // the tests' own vocabulary
	"github.com/claimbus/claimbus/bus/transport"
)

const (
	currentClass = "software.amazon.payloadoffloading.PayloadS3Pointer"
	legacyClass  = "com.amazon.sqs.javamessaging.MessageS3Pointer"
)

func (f *fixture) bucket() string {
	name := Name()
	_, err := f.s3.CreateBucket(f.Ctx, &s3.CreateBucketInput{Bucket: &name})
	Must(f.T, err)
	return name
}

func pointerTo(class, bucket, key string) []byte {
	return fmt.Appendf(nil, `[%q, {"s3BucketName": %q, "s3Key": %q}]`, class, bucket, key)
}

func testPointers(f *fixture) {
	const key, payload = "in/a b+é.json", "payload é"
	allowed, other := f.bucket(), f.bucket()
	for _, bucket := range []string{allowed, other} {
		_, err := f.s3.PutObject(f.Ctx, &s3.PutObjectInput{Bucket: &bucket, Key: new(key), Body: strings.NewReader(payload)})
		Must(f.T, err)
	}
	c := Open(f.T, f.proxy.url+"&extended="+allowed)
	resolve := func(c *Client, body []byte, headers map[string]string, maxSize int64) (string, error) {
		got, err := c.Transport.(transport.Resolver).Resolve(f.Ctx, &transport.Envelope{Body: body, Headers: headers}, maxSize)
		return string(got), err
	}
	good := pointerTo(currentClass, allowed, key)
	_, err := resolve(f.Client, good, nil, 100)
	WantError(f.T, err, "extended=BUCKET")
	_, err = resolve(c, pointerTo(currentClass, other, key), nil, 100)
	WantError(f.T, err, "only")
	_, err = resolve(c, pointerTo(currentClass, allowed, "../"+other+"/"+key), nil, 100)
	WantError(f.T, err, "invalid key")
	if n := f.proxy.count("GET object"); n > 0 {
		f.T.Errorf("refused pointers caused %d reads", n)
	}
	_, err = resolve(c, pointerTo(currentClass, allowed, "gone"), nil, 100)
	WantError(f.T, err, "gone", blobstore.ErrNotFound)
	_, err = resolve(c, good, nil, int64(len(payload)-1))
	WantError(f.T, err, "limit", transport.ErrTooLarge)
	_, err = resolve(c, good, map[string]string{"ExtendedPayloadSize": "99"}, 100)
	WantError(f.T, err, "99 were sent")

	for body, want := range map[string]string{
		string(good): payload, string(pointerTo(legacyClass, allowed, key)): payload,
		`["S3Pointer",{}]`: `["S3Pointer",{}]`, `{"a":1}`: `{"a":1}`,
	} {
		if got, err := resolve(c, []byte(body), nil, int64(len(payload))); got != want || err != nil {
			f.T.Errorf("%s gave %q, %v", body, got, err)
		}
	}

	// A retry adds headers. Other consumers of the queue still need the attribute.
	q, url := f.createQueue(nil)
	retry := Message(string(good))
	retry.Headers["SQSLargePayloadSize"] = fmt.Sprint(len(payload))
	for i := range 20 {
		retry.Headers[fmt.Sprint("Added-", i)] = "x"
	}
	c.Put(q, retry, retry)
	if a := f.receiveBare(url).MessageAttributes["SQSLargePayloadSize"]; aws.ToString(a.DataType) != "Number" {
		f.T.Errorf("the size attribute is %+v", a)
	}
	d := c.From(q).Take()
	if got, err := resolve(c, d.Body, d.Headers, 100); got != payload || err != nil {
		f.T.Errorf("a retry gave %q, %v", got, err)
	}
}

func testWritesPointers(f *fixture) {
	bucket, topic := f.bucket(), transport.Address{Name: Name(), Topic: true}
	q := f.Queue(Name(), topic.Name)
	c := Open(f.T, fmt.Sprintf("%s&lease=5m&extended=%s&extended_queue=%s&extended_topic=%s", f.proxy.url, bucket, q.Name, topic.Name))
	r := c.From(q)
	for _, to := range []transport.Address{q, topic} {
		route, err := c.Route(to)
		if !route.Foreign || err != nil {
			f.T.Fatalf("Route = %+v, %v", route, err)
		}
		for body, offloaded := range map[string]bool{"small": false, "\uffff": true, strings.Repeat("é", route.Limit/2): true} {
			c.Put(to, Message(body))
			d := r.Take()
			got, err := c.Transport.(transport.Resolver).Resolve(f.Ctx, &d.Envelope, 1<<30)
			if string(got) != body || err != nil || (d.Headers["ExtendedPayloadSize"] == fmt.Sprint(len(body))) != offloaded {
				f.T.Errorf("%d bytes to %v came as %.100q with %v: %v", len(body), to, d.Body, d.Headers, err)
			}
		}
	}
	WantError(f.T, c.Try(q, Message("\xff"))[0], "UTF-8")

	f.proxy.fail("SendMessageBatch", refuse(400, "RequestThrottled"))
	WantError(f.T, c.Try(q, Message("\uffff"))[0], "RequestThrottled", transport.ErrUnavailable)
	objects, err := f.s3.ListObjectsV2(f.Ctx, &s3.ListObjectsV2Input{Bucket: &bucket})
	if Must(f.T, err); len(objects.Contents) != 4 {
		f.T.Errorf("4 pointers were accepted, and the bucket has %d objects", len(objects.Contents))
	}
}

func testBarePointer(f *fixture) {
	bucket := f.bucket()
	q, url := f.createQueue(nil)
	const payload = `{"Text":"from an early client"}`
	_, err := f.s3.PutObject(f.Ctx, &s3.PutObjectInput{Bucket: &bucket, Key: new("k"), Body: strings.NewReader(payload)})
	Must(f.T, err)
	bare := fmt.Sprintf(`{"s3BucketName":%q,"s3Key":"k"}`, bucket)
	_, err = f.sqs.SendMessage(f.Ctx, &sqs.SendMessageInput{QueueUrl: &url, MessageBody: &bare, MessageAttributes: map[string]types.MessageAttributeValue{
		"ExtendedPayloadSize": {DataType: new("Number"), StringValue: new(fmt.Sprint(len(payload)))},
	}})
	Must(f.T, err)
	c := Open(f.T, f.proxy.url+"&extended="+bucket)
	if got := Await(c, c.FailOnce(c.Bus(), q)); got.Text != "from an early client" {
		f.T.Errorf("got %q", got)
	}

	// Without the attribute, it is a message about an object.
	got, err := c.Transport.(transport.Resolver).Resolve(f.Ctx, &transport.Envelope{Body: []byte(bare)}, 100)
	if string(got) != bare || err != nil {
		f.T.Errorf("got %q, %v", got, err)
	}
}

func testCopiedHeaders(f *fixture) {
	for _, marked := range []bool{true, false} {
		q, url := f.createQueue(nil)
		location := f.proxy.url + "&extended=" + f.bucket()
		if marked {
			location += "&extended_queue=" + q.Name
		}
		_, err := Open(f.T, location).Bus().Send(f.Ctx, q.Name, Note{Text: "small"},
			bus.WithHeader("ExtendedPayloadSize", "300000"), bus.WithHeader("SQSLargePayloadSize", "300000"), bus.WithHeader("tenant", "acme"))
		Must(f.T, err)
		got := f.receiveBare(url)
		_, current := got.MessageAttributes["ExtendedPayloadSize"]
		_, legacy := got.MessageAttributes["SQSLargePayloadSize"]
		if current || legacy || *got.Body != `{"Text":"small"}` || aws.ToString(got.MessageAttributes["tenant"].StringValue) != "acme" {
			f.T.Errorf("%s has the attributes %v", *got.Body, slices.Sorted(maps.Keys(got.MessageAttributes)))
		}
	}
}

func testForeignOptions(f *fixture) {
	q, url := f.createQueue(nil)
	fifo, topic := f.Queue(Name()+".fifo"), Name()
	c := Open(f.T, fmt.Sprintf("%s&extended=%s&extended_queue=%s&extended_queue=%s&extended_topic=%s", f.proxy.url, f.bucket(), q.Name, fifo.Name, topic))
	b := c.Bus()
	headers := func(n int) (options []bus.SendOption) {
		for i := range n {
			options = append(options, bus.WithHeader(fmt.Sprint("h", i), "v"))
		}
		return options
	}
	for name, refused := range map[string]struct {
		queue   string
		options []bus.SendOption
	}{
		"seven headers":     {q.Name, headers(7)},
		"a space in a name": {q.Name, []bus.SendOption{bus.WithHeader("a b", "v")}},
		"an empty value":    {q.Name, []bus.SendOption{bus.WithHeader("a", "")}},
		"a long group":      {fifo.Name, []bus.SendOption{bus.WithGroup(strings.Repeat("g", 129))}},
		"a FIFO delay":      {fifo.Name, []bus.SendOption{bus.WithDelay(10 * time.Minute)}},
	} {
		if _, err := b.Send(f.Ctx, refused.queue, Note{}, refused.options...); !errors.Is(err, errors.ErrUnsupported) {
			f.T.Errorf("%s: got %v, want it refused", name, err)
		}
	}
	if _, err := b.Publish(f.Ctx, topic, Note{}, bus.WithDelay(10*time.Minute)); !errors.Is(err, errors.ErrUnsupported) {
		f.T.Errorf("a delayed event: got %v, want it refused", err)
	}
	if n := f.proxy.count("SendMessageBatch", "PublishBatch"); n > 0 {
		f.T.Errorf("%d were sent", n)
	}

	// The most headers that are allowed still show beside a pointer's attributes.
	_, err := b.Send(f.Ctx, q.Name, Noise(2<<20), headers(6)...)
	Must(f.T, err)
	got := f.receiveBare(url).MessageAttributes
	for _, name := range []string{"h0", "h1", "h2", "h3", "h4", "h5", "claimbus-type", "ExtendedPayloadSize", "SQSLargePayloadSize"} {
		if _, ok := got[name]; !ok {
			f.T.Errorf("%s is not among the attributes %v", name, slices.Sorted(maps.Keys(got)))
		}
	}

	// Another sender's message may have nine, and must still be retried.
	shared, sharedURL := f.createQueue(nil)
	nine := map[string]types.MessageAttributeValue{}
	for i := range 9 {
		nine[fmt.Sprint("h", i)] = types.MessageAttributeValue{DataType: new("String"), StringValue: new("v")}
	}
	_, err = f.sqs.SendMessage(f.Ctx, &sqs.SendMessageInput{QueueUrl: &sharedURL, MessageBody: new(`{"Text":"nine"}`), MessageAttributes: nine})
	Must(f.T, err)
	c = Open(f.T, fmt.Sprintf("%s&extended=%s&extended_queue=%s", f.proxy.url, f.bucket(), shared.Name))
	if got := Await(c, c.FailOnce(c.Bus(), shared)); got.Text != "nine" {
		f.T.Errorf("got %q", got)
	}
}
