package awssqs_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/claimbus/claimbus/bus/awssqs"
	. "github.com/claimbus/claimbus/bus/internal/queuetest" //nolint:revive // the tests' own vocabulary
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/bus/transport/transporttest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// fixture is a transport behind the checking proxy, and bare clients that stand
// for other software.
type fixture struct {
	*Client
	server testsvc.SQS
	proxy  *proxy
	sqs    *sqs.Client
	sns    *sns.Client
	s3     *s3.Client
}

func newFixture(t *testing.T, server testsvc.SQS) *fixture {
	cfg := aws.Config{
		Region: "us-east-1", BaseEndpoint: &server.Endpoint,
		Credentials:                credentials.NewStaticCredentialsProvider(server.AccessKey, server.SecretKey, ""),
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired,
	}
	f := &fixture{server: server, proxy: startProxy(t, server), sqs: sqs.NewFromConfig(cfg), sns: sns.NewFromConfig(cfg)}
	f.s3 = s3.NewFromConfig(cfg, func(o *s3.Options) { o.UsePathStyle = true })
	f.Client = Open(t, f.proxy.url+"&lease=5m")
	return f
}

func (f *fixture) createQueue(attributes map[string]string) (queue transport.Address, url string) {
	queue.Name = Name()
	out, err := f.sqs.CreateQueue(f.Ctx, &sqs.CreateQueueInput{QueueName: &queue.Name, Attributes: attributes})
	Must(f.T, err)
	return queue, *out.QueueUrl
}

func (f *fixture) attributes(queue string) map[string]string {
	found, err := f.sqs.GetQueueUrl(f.Ctx, &sqs.GetQueueUrlInput{QueueName: &queue})
	Must(f.T, err)
	out, err := f.sqs.GetQueueAttributes(f.Ctx, &sqs.GetQueueAttributesInput{QueueUrl: found.QueueUrl, AttributeNames: []types.QueueAttributeName{"All"}})
	Must(f.T, err)
	return out.Attributes
}

func (f *fixture) receiveBare(url string) types.Message {
	for {
		out, err := f.sqs.ReceiveMessage(f.Ctx, &sqs.ReceiveMessageInput{QueueUrl: &url, WaitTimeSeconds: 2, MessageAttributeNames: []string{"All"}})
		Must(f.T, err)
		if len(out.Messages) > 0 {
			return out.Messages[0]
		}
	}
}

func TestMoto(t *testing.T) {
	testEmulator(t, testsvc.Moto(t), nil, map[string]func(*fixture){
		"PythonReads": testPythonReads, "PythonWrites": testPythonWrites, "Java": testJava,
	})
}

func TestFauxqs(t *testing.T) {
	// Moto runs these parts of the suite.
	const astral = "fauxqs refuses characters above U+FFFF, which SQS takes"
	cannot := map[string]string{
		"Envelopes": astral, "SizeLimit": astral, "SizeSweep": astral, "DeadLetter": astral,
		"Ready": "fauxqs notices the end of a lease only during a receive",
	}
	testEmulator(t, testsvc.Fauxqs(t), cannot, map[string]func(*fixture){
		"Edge": testEdge, "CallsPerMessage": testCallsPerMessage, "Refit": testRefit, "FIFORetry": testFIFORetry,
		"BarePointer": testBarePointer, "CopiedHeaders": testCopiedHeaders, "ForeignOptions": testForeignOptions,
		"PointerRetry": testPointerRetry, "SharedQueue": testSharedQueue,
		"Errors": testErrors, "EntriesFailSingly": testEntriesFailSingly, "SendOnlyRole": testSendOnlyRole, "OwnClient": testOwnClient,
	})
}

func testEmulator(t *testing.T, server testsvc.SQS, cannot map[string]string, tests map[string]func(*fixture)) {
	server.Setenv(t)
	maps.Copy(tests, map[string]func(*fixture){
		"Readable": testReadable, "QueueLimit": testQueueLimit, "ByURL": testByURL, "Declare": testDeclare,
		"WrappedBySNS": testWrappedBySNS, "FIFO": testFIFO, "FIFODelay": testFIFODelay, "FIFOTopic": testFIFOTopic,
		"Unsubscribe": testUnsubscribe, "Unheard": testUnheard, "ForeignGroup": testForeignGroup,
		"OrderedGroups": testOrderedGroups, "OrderedDelays": testOrderedDelays, "StandardQueueKeepsNoOrder": testStandardQueueKeepsNoOrder,
		"Identity": testIdentity, "Pointers": testPointers, "WritesPointers": testWritesPointers,
	})
	all := map[string]func(*testing.T){"Suite": func(t *testing.T) {
		url := startProxy(t, server).url + "&lease=3s"
		transporttest.Run(t, func(t *testing.T) transport.Transport {
			if why, ok := cannot[path.Base(t.Name())]; ok {
				t.Skip(why)
			}
			return Open(t, url).Transport
		})
	}}
	for name, test := range tests {
		all[name] = func(t *testing.T) { test(newFixture(t, server)) }
	}
	Together(t, all)
}

func testReadable(f *fixture) {
	q, url := f.createQueue(nil)
	m := Message(`{"note":"é世"}`)
	m.Headers["tenant"] = "acme"
	for i := range 20 {
		m.Headers[fmt.Sprint("claimbus-", i)] = "own"
	}
	f.Put(q, m)
	got := f.receiveBare(url)
	value := func(name string) string { return aws.ToString(got.MessageAttributes[name].StringValue) }
	if *got.Body != string(m.Body) || value("tenant") != "acme" || value("claimbus-id") != m.ID || value("claimbus-type") != "Test" {
		f.T.Errorf("another consumer sees %q with tenant %q and ID %q", *got.Body, value("tenant"), value("claimbus-id"))
	}
}

func wantLimit(t *testing.T, err error, limit int) {
	t.Helper()
	if tooLarge, ok := errors.AsType[*transport.TooLargeError](err); !ok || tooLarge.Limit != limit {
		t.Errorf("got %v, want a limit of %d", err, limit)
	}
}

func testQueueLimit(f *fixture) {
	q, url := f.createQueue(map[string]string{"MaximumMessageSize": "8192"})
	// The body fits, and a header takes it over.
	over := Message(strings.Repeat("x", 7000))
	over.Headers["note"] = strings.Repeat("n", 1200)
	errs := f.Try(q, over, Message(strings.Repeat("x", 7000)))
	wantLimit(f.T, errs[0], 8192)
	Must(f.T, errs[1])

	_, err := f.sqs.SetQueueAttributes(f.Ctx, &sqs.SetQueueAttributesInput{QueueUrl: &url, Attributes: map[string]string{"MaximumMessageSize": "2048"}})
	Must(f.T, err)
	wantLimit(f.T, f.Try(q, Message(strings.Repeat("x", 7000)))[0], 2048)
}

// testEdge crosses a queue's limit on a server that counts as SQS does.
func testEdge(f *fixture) {
	const limit = 4096
	q, _ := f.createQueue(map[string]string{"MaximumMessageSize": fmt.Sprint(limit)})
	for _, start := range []string{"é世", "\x00"} {
		m := Message(strings.Repeat(start, 300))
		for i := range 12 {
			m.Headers[fmt.Sprint("h", i)] = "世"
		}
		for f.Size(q, &m.Envelope) < limit-8 {
			m.Body = append(m.Body, 'x')
		}
		for ; f.Size(q, &m.Envelope) <= limit; m.Body = append(m.Body, 'x') {
			f.Put(q, m)
		}
		wantLimit(f.T, f.Try(q, m)[0], limit)
	}
}

func testSendOnlyRole(f *fixture) {
	q, _ := f.createQueue(map[string]string{"MaximumMessageSize": "2048"})
	f.proxy.fail("GetQueueAttributes", refuse(http.StatusForbidden, "AccessDenied"))
	f.Put(q, Message("small"))
	wantLimit(f.T, f.Try(q, Message(strings.Repeat("x", 7000)))[0], 2048)
}

func testByURL(f *fixture) {
	q, url := f.createQueue(nil)
	byURL := transport.Address{Name: url}
	if route, err := f.Route(byURL); err != nil || route.Name != q.Name {
		f.T.Errorf("Route = %+v, %v", route, err)
	}
	f.Put(f.Queue(url), Message("hello"))
	if d := f.From(byURL).Take(); string(d.Body) != "hello" || f.proxy.count("GetQueueUrl") > 0 {
		f.T.Errorf("got %q after %d look-ups", d.Body, f.proxy.count("GetQueueUrl"))
	}
}

func testDeclare(f *fixture) {
	inspector := f.Transport.(transport.Inspector)
	ours := f.Queue(Name(), Name())
	findings, err := inspector.Inspect(f.Ctx, ours.Name)
	if kept := f.attributes(ours.Name)["MessageRetentionPeriod"]; kept != "1209600" || len(findings) > 0 || err != nil {
		f.T.Errorf("a new queue keeps messages %s s, and has the findings %v, %v", kept, findings, err)
	}

	theirs, _ := f.createQueue(map[string]string{
		"MaximumMessageSize": "2048",
		"RedrivePolicy":      fmt.Sprintf(`{"deadLetterTargetArn":%q,"maxReceiveCount":3}`, f.attributes(ours.Name)["QueueArn"]),
		"Policy":             `{"Version":"2012-10-17","Statement":{"Sid":"Theirs","Effect":"Allow","Principal":"*","Action":["sqs:GetQueueUrl"]}}`,
	})
	first, second := Name(), Name()
	f.Queue(theirs.Name, first)
	f.Queue(theirs.Name, second)
	writes := f.proxy.count("SetQueueAttributes", "Subscribe")
	f.Queue(theirs.Name, first, second)
	if f.proxy.count("SetQueueAttributes", "Subscribe") != writes {
		f.T.Error("declaring again wrote again")
	}
	policy := f.attributes(theirs.Name)["Policy"]
	for _, part := range []string{`"Theirs"`, "sqs:GetQueueUrl", "sns.amazonaws.com", ":" + first, ":" + second} {
		if strings.Count(policy, part) != 1 {
			f.T.Errorf("the policy needs %s once: %s", part, policy)
		}
	}
	if findings, err = inspector.Inspect(f.Ctx, theirs.Name); len(findings) != 3 || err != nil {
		f.T.Errorf("want findings on retention, redrive and size; got %v, %v", findings, err)
	}

	Must(f.T, f.Transport.(transport.Remover).Remove(f.Ctx, theirs.Name))
	topic, err := f.sns.CreateTopic(f.Ctx, &sns.CreateTopicInput{Name: &first})
	Must(f.T, err)
	left, err := f.sns.ListSubscriptionsByTopic(f.Ctx, &sns.ListSubscriptionsByTopicInput{TopicArn: topic.TopicArn})
	if err != nil || len(left.Subscriptions) > 0 {
		f.T.Errorf("a removed queue is still subscribed: %v", err)
	}
}

func testWrappedBySNS(f *fixture) {
	q := f.Queue(Name())
	topic, err := f.sns.CreateTopic(f.Ctx, &sns.CreateTopicInput{Name: new(Name())})
	Must(f.T, err)
	_, err = f.sns.Subscribe(f.Ctx, &sns.SubscribeInput{TopicArn: topic.TopicArn, Protocol: new("sqs"), Endpoint: new(f.attributes(q.Name)["QueueArn"])})
	Must(f.T, err)
	r := f.From(f.Queue(q.Name, *topic.TopicArn))

	m := Message("\x00binary")
	m.Headers["no attribute"] = "é"
	f.Put(transport.Address{Name: *topic.TopicArn, Topic: true}, m)
	if d := r.Take(); !reflect.DeepEqual(d.Envelope, m.Envelope) {
		f.T.Errorf("got %q, want %q", d.Envelope, m.Envelope)
	}
	_, err = f.sns.Publish(f.Ctx, &sns.PublishInput{TopicArn: topic.TopicArn, Message: new("foreign")})
	Must(f.T, err)
	if d := r.Take(); string(d.Body) != "foreign" || d.ID == "" {
		f.T.Errorf("got %q", d.Envelope)
	}
}

func inGroup(group, body string) transport.Outgoing {
	m := Message(body)
	m.Headers[transport.GroupHeader] = group
	return m
}

func testFIFO(f *fixture) {
	q := f.Queue(Name() + ".fifo")
	first := inGroup("zoë 1", "first")
	retry := first
	retry.Copy, retry.Body = "another", []byte("retry")
	f.Put(q, first, inGroup("zoë 1", "second"))
	f.Put(q, first, retry, inGroup("other", "other"))

	// While one message of a group is out, only other groups' are delivered.
	r, out := f.From(q), map[string]*transport.Delivery{}
	for len(out) < 2 {
		ds, err := r.Receive(f.Ctx, 10)
		Must(f.T, err)
		for _, d := range ds {
			out[string(d.Body)] = d
		}
	}
	if len(out) != 2 || out["first"] == nil || out["other"] == nil {
		f.T.Fatalf("got %v at once", out)
	}
	Must(f.T, r.Try(transport.Ack, out["first"]))
	if got := string(r.Take().Body) + " " + string(r.Take().Body); got != "second retry" {
		f.T.Errorf("then came %q", got)
	}
}

func testForeignGroup(f *fixture) {
	q := f.Queue(Name() + ".fifo")
	found, err := f.sqs.GetQueueUrl(f.Ctx, &sqs.GetQueueUrlInput{QueueName: &q.Name})
	Must(f.T, err)
	_, err = f.sqs.SendMessage(f.Ctx, &sqs.SendMessageInput{
		QueueUrl: found.QueueUrl, MessageBody: new("theirs"), MessageGroupId: new("order-7"), MessageDeduplicationId: new("1"),
	})
	Must(f.T, err)
	if d := f.From(q).Take(); d.Headers[transport.GroupHeader] != "order-7" {
		f.T.Errorf("the headers are %v", d.Headers)
	}
}

func testFIFODelay(f *fixture) {
	q, start := f.Queue(Name()+".fifo"), time.Now()
	late, soon := Message("late"), Message("soon")
	late.Delay, soon.Delay = 15*time.Minute, 2*time.Second
	f.Put(q, late, soon, Message("now"))
	r := f.From(q)
	for range 2 {
		switch d := r.Next(); {
		case d.Redelivered || string(d.Body) == "late" || len(d.Headers) > 0:
			f.T.Fatalf("got %q, redelivered: %v", d.Envelope, d.Redelivered)
		case string(d.Body) == "soon":
			if time.Since(start) < soon.Delay-time.Millisecond {
				f.T.Errorf("it came after %v", time.Since(start))
			}
			defer func() {
				Must(f.T, r.Try(transport.Release, d))
				if d = r.Take(); !d.Redelivered {
					f.T.Error("a real redelivery is not marked as one")
				}
			}()
		}
	}
}

func testFIFOTopic(f *fixture) {
	topic := transport.Address{Name: Name() + ".fifo", Topic: true}
	r := f.From(f.Queue(Name()+".fifo", topic.Name))
	f.Put(topic, Message("1"), Message("2"))
	if got := string(r.Take().Body) + string(r.Take().Body); got != "12" {
		f.T.Errorf("got %q", got)
	}
}

func testErrors(f *fixture) {
	q := f.Queue(Name())
	cut := func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }
	for _, c := range []struct {
		fault http.HandlerFunc
		text  string
		kinds []error
	}{
		{refuse(403, "InvalidClientTokenId"), "InvalidClientTokenId", []error{transport.ErrDenied}},
		{refuse(400, "KmsAccessDenied"), "KmsAccessDenied", []error{transport.ErrDenied}},
		{refuse(400, "QueueDoesNotExist"), "no such queue", []error{transport.ErrNoRoute}},
		{refuse(403, "RequestThrottled"), "RequestThrottled", []error{transport.ErrUnavailable}},
		{refuse(400, "KmsDisabled"), "KmsDisabled", []error{transport.ErrUnavailable}},
		{refuse(400, "KmsInvalidState"), "KmsInvalidState", []error{transport.ErrUnavailable}},
		{refuse(400, "KmsNotFound"), "KmsNotFound", []error{transport.ErrUnavailable}},
		{refuse(400, "NotInventedYet"), "NotInventedYet: played", []error{transport.ErrUnavailable}},
		{answer(404, "<h1>Not Found</h1>"), "404", []error{transport.ErrUnavailable}},
		{refuse(400, "InvalidMessageContents"), "InvalidMessageContents", nil},
		{refuse(500, "InternalError"), "InternalError", []error{transport.ErrUnavailable, transport.ErrOutcomeUnknown}},
		{cut, "SendMessageBatch", []error{transport.ErrUnavailable, transport.ErrOutcomeUnknown}},
	} {
		f.proxy.fail("SendMessageBatch", c.fault)
		err := f.Try(q, Message("lost"))[0]
		WantError(f.T, err, c.text, c.kinds...)
		if strings.Contains(fmt.Sprint(err), f.server.SecretKey) {
			f.T.Errorf("the secret is in %q", err)
		}
	}
	f.proxy.fail("SendMessageBatch", nil)
	f.Put(q, Message("kept"))

	r := f.From(q)
	f.proxy.fail("ReceiveMessage", refuse(400, "OverLimit"))
	_, err := r.Receive(f.Ctx, 1)
	WantError(f.T, err, "OverLimit", transport.ErrUnavailable)
	f.proxy.fail("ReceiveMessage", nil)
	if d := r.Take(); string(d.Body) != "kept" {
		f.T.Errorf("got %q", d.Body)
	}

	down := Open(f.T, "sqs://?endpoint=http://"+testsvc.Address(testsvc.Port(f.T)))
	WantError(f.T, down.Try(q, Message("a"))[0], "refused", transport.ErrUnavailable)
}

func testEntriesFailSingly(f *fixture) {
	q := f.Queue(Name())
	f.Put(q, Message("a"), Message("b"))
	f.proxy.fail("SendMessageBatch", answer(200, `{"Successful":[{"Id":"1"}],"Failed":[
		{"Id":"0","Code":"InternalError","SenderFault":false},
		{"Id":"2","Code":"InvalidMessageContents","SenderFault":true},
		{"Id":"3","Code":"RequestThrottled","SenderFault":true},
		{"Id":"5","Code":"NotInventedYet","SenderFault":true}]}`))
	errs := f.Try(q, Message("0"), Message("1"), Message("2"), Message("3"), Message("4"), Message("5"))
	WantError(f.T, errs[5], "NotInventedYet", transport.ErrUnavailable)
	WantError(f.T, errs[0], "InternalError", transport.ErrUnavailable, transport.ErrOutcomeUnknown)
	Must(f.T, errs[1])
	WantError(f.T, errs[2], "InvalidMessageContents")
	WantError(f.T, errs[3], "RequestThrottled", transport.ErrUnavailable)
	WantError(f.T, errs[4], "left the message out", transport.ErrUnavailable, transport.ErrOutcomeUnknown)

	r, errs := f.From(q), make([]error, 2)
	f.proxy.fail("DeleteMessageBatch", answer(200, `{"Successful":[{"Id":"0"}],"Failed":[{"Id":"1","Code":"ReceiptHandleIsInvalid","SenderFault":true}]}`))
	first := r.Next()
	r.Settle(f.Ctx, transport.Ack, []*transport.Delivery{first, r.Next()}, errs)
	Must(f.T, errs[0])
	WantError(f.T, errs[1], "ReceiptHandleIsInvalid", transport.ErrLeaseLost)

	f.proxy.fail("ChangeMessageVisibilityBatch", answer(200, `{}`))
	WantError(f.T, r.Try(transport.Extend, first), "left the message out", transport.ErrUnavailable)
}

func testOwnClient(f *fixture) {
	_, endpoint, _ := strings.Cut(f.proxy.url, "endpoint=")
	retrying := sqs.New(f.sqs.Options(), func(o *sqs.Options) { o.BaseEndpoint = &endpoint })
	tr, err := awssqs.New(awssqs.Clients{SQS: retrying}, awssqs.Options{})
	Must(f.T, err)
	own := Wrap(f.T, tr)
	q := own.Queue(Name())
	own.Put(q, Message("a"))
	f.proxy.fail("SendMessageBatch", refuse(500, "InternalError"))
	if err := own.Try(q, Message("b"))[0]; err == nil || f.proxy.count("SendMessageBatch") != 2 {
		f.T.Errorf("two sends made %d calls, and ended in %v", f.proxy.count("SendMessageBatch"), err)
	}
	WantError(f.T, own.Declare(f.Ctx, q.Name, []string{"topic"}), "Clients.SNS", errors.ErrUnsupported)
}

func TestBadInput(t *testing.T) {
	(&testsvc.S3{AccessKey: "a", SecretKey: "b"}).Setenv(t)
	url := "sqs://?endpoint=http://" + testsvc.Address(testsvc.Port(t))
	for bad, text := range map[string]string{
		url + "&lease=13h": "lease", url + "&lease=10ms": "lease", url + "&leese=1s": "leese",
		url + "&extended_queue=q": "extended=BUCKET", "sqs://orders": "parameters only",
	} {
		_, err := transport.Open(t.Context(), bad)
		WantError(t, err, text)
	}
	tr := Open(t, url)
	for _, name := range []string{"a.b", "a b", strings.Repeat("q", 81), "arn:aws:sns:us-east-1:1:topic"} {
		_, err := tr.Route(transport.Address{Name: name})
		WantError(t, err, "invalid name")
	}
}

// standIn opens a transport in us-east-1 whose every call goes to handler.
func standIn(t *testing.T, handler http.HandlerFunc) *Client {
	(&testsvc.S3{AccessKey: "a", SecretKey: "b"}).Setenv(t)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return Open(t, "sqs://?region=us-east-1&endpoint="+server.URL)
}

func TestQueueInAnotherRegion(t *testing.T) {
	tr := standIn(t, answer(http.StatusOK, `{"Successful":[{"Id":"0"}]}`))
	for _, host := range []string{"sqs.%s.amazonaws.com", "%s.queue.amazonaws.com", "vpce-1.sqs.%s.vpce.amazonaws.com", "sqs.%s.api.aws"} {
		in := func(region string) transport.Address {
			return transport.Address{Name: "https://" + strings.Replace(host, "%s", region, 1) + "/1/orders"}
		}
		_, err := tr.Route(in("us-east-1"))
		Must(t, err)
		_, err = tr.OpenReceiver(t.Context(), in("eu-west-1").Name, 1)
		WantError(t, err, "region eu-west-1")
		WantError(t, tr.Try(in("eu-west-1"), Message("a"))[0], "region eu-west-1")
	}
}

func TestTopicInAnotherRegion(t *testing.T) {
	_, err := standIn(t, http.NotFound).Route(transport.Address{Name: "arn:aws:sns:eu-west-1:111111111111:orders", Topic: true})
	WantError(t, err, "region eu-west-1")
}

func TestRefusedSignatureKeepsTheTokenSecret(t *testing.T) {
	for code, status := range map[string]int{"SignatureDoesNotMatch": http.StatusForbidden, "InvalidSignatureException": http.StatusBadRequest} {
		tr := standIn(t, answer(status, `{"__type":"`+code+`","message":"No match.\n\n`+
			`The Canonical String for this request should have been\n'POST\n/\n\nx-amz-security-token:s3cr3t\n'"}`))
		err := tr.Try(transport.Address{Name: "orders"}, Message("a"))[0]
		if WantError(t, err, "No match.", transport.ErrDenied); err != nil && strings.Contains(err.Error(), "s3cr3t") {
			t.Errorf("the token is in %q", err)
		}
	}
}
