package awssqs_test

import (
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/claimbus/claimbus/blobstore"
	. "github.com/claimbus/claimbus/bus/internal/queuetest" //nolint:revive // the tests' own vocabulary
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testsvc"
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

//go:embed testdata/peer.mjs
var peerScript string

// peer runs the npm package sns-sqs-big-payload.
func (f *fixture) peer(input string, args ...string) string {
	cmd := testsvc.NodeScript(f.T, "sns-sqs-big-payload", "0.1.4", peerScript, append([]string{f.server.Endpoint}, args...)...)
	cmd.Env, cmd.Stdin = append(os.Environ(), f.server.Env()...), strings.NewReader(input)
	out, err := cmd.Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		f.T.Fatalf("%v\n%s", err, failed.Stderr)
	}
	Must(f.T, err)
	return string(out)
}

func testPeer(f *fixture) {
	bucket := f.bucket()
	q, url := f.createQueue(nil)
	c := Open(f.T, fmt.Sprintf("%s&lease=5m&extended=%s&extended_queue=%s", f.proxy.url, bucket, q.Name))
	sent := Note{Text: strings.Repeat("é世🙂", 150_000)}
	payload, err := json.Marshal(sent)
	Must(f.T, err)

	b := c.Bus()
	_, err = b.Send(f.Ctx, q.Name, sent)
	Must(f.T, err)
	if got := f.peer("", "receive", url); got != string(payload) {
		f.T.Errorf("the peer read %.100q", got)
	}

	f.peer(string(payload), "send", url, bucket)
	if got := Await(c, c.FailOnce(b, q)); got != sent {
		f.T.Errorf("the peer's message came as %.100q", got)
	}
}
