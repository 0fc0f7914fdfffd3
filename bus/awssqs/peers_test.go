package awssqs_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sns"

	"github.com/claimbus/claimbus/bus"
	. "github.com/claimbus/claimbus/bus/internal/queuetest" //nolint:revive // the tests' own vocabulary
	"github.com/claimbus/claimbus/bus/transport"
)

// These tests run AWS's own extended clients against claimbus, in both directions.

var (
	smallNote = Note{Text: "é世🙂"}
	largeNote = Note{Text: strings.Repeat("é世🙂", 150_000)}
	// staleHeaders are what a handler copies from a message that was a pointer.
	staleHeaders = []bus.SendOption{bus.WithHeader("tenant", "acme"), bus.WithHeader("ExtendedPayloadSize", "300000")}
)

// peerContext allows for installing the peer, which the first run does.
func (f *fixture) peerContext() context.Context {
	ctx, cancel := context.WithTimeout(f.T.Context(), 10*time.Minute)
	f.T.Cleanup(cancel)
	return ctx
}

func (f *fixture) run(peer *exec.Cmd, input Note) *json.Decoder {
	f.T.Helper()
	body, err := json.Marshal(input)
	Must(f.T, err)
	var complaints bytes.Buffer
	peer.Stdin, peer.Stderr = bytes.NewReader(body), &complaints
	out, err := peer.Output()
	if err != nil {
		f.T.Fatalf("%v\n%s", err, &complaints)
	}
	return json.NewDecoder(bytes.NewReader(out))
}

// readByPeer is the next note that a peer printed.
func (f *fixture) readByPeer(output *json.Decoder) (note Note) {
	f.T.Helper()
	var printed struct{ Body, Tenant string }
	Must(f.T, output.Decode(&printed))
	Must(f.T, json.Unmarshal([]byte(printed.Body), &note))
	if printed.Tenant != "acme" {
		f.T.Errorf("the peer saw the tenant %q", printed.Tenant)
	}
	return note
}

func (f *fixture) wantObjects(bucket string, want int) {
	f.T.Helper()
	objects, err := f.s3.ListObjectsV2(f.Ctx, &s3.ListObjectsV2Input{Bucket: &bucket})
	Must(f.T, err)
	if len(objects.Contents) != want {
		f.T.Errorf("the bucket has %d objects, want %d", len(objects.Contents), want)
	}
}

func (f *fixture) openExtended(bucket, params string) *Client {
	c := Open(f.T, fmt.Sprintf("%s&lease=5m&extended=%s&%s", f.proxy.url, bucket, params))
	c.Ctx = f.Ctx
	return c
}

func testPythonReads(f *fixture) {
	f.Ctx = f.peerContext()
	bucket, events := f.bucket(), Name()
	q, url := f.createQueue(nil)
	f.Queue(q.Name, events)
	b := f.openExtended(bucket, "extended_queue="+q.Name+"&extended_topic="+events).Bus()
	for _, c := range []struct {
		to   transport.Address
		note Note
	}{{q, largeNote}, {q, smallNote}, {topic(events), largeNote}} {
		send := b.Send
		if c.to.Topic {
			send = b.Publish
		}
		_, err := send(f.Ctx, c.to.Name, c.note, staleHeaders...)
		Must(f.T, err)
		output := f.run(f.server.PythonPeer(f.Ctx, f.T, "testdata/peer.py", "receive", url, bucket), Note{})
		if got := f.readByPeer(output); got != c.note {
			f.T.Errorf("through %v, the peer read %.100q", c.to, got)
		}
	}
	f.wantObjects(bucket, 0)
}

func testPythonWrites(f *fixture) {
	f.Ctx = f.peerContext()
	bucket := f.bucket()
	q, url := f.createQueue(nil)
	raw, err := f.sns.CreateTopic(f.Ctx, &sns.CreateTopicInput{Name: new(Name())})
	Must(f.T, err)
	f.Queue(q.Name, *raw.TopicArn)
	wrapped, err := f.sns.CreateTopic(f.Ctx, &sns.CreateTopicInput{Name: new(Name())})
	Must(f.T, err)
	_, err = f.sns.Subscribe(f.Ctx, &sns.SubscribeInput{TopicArn: wrapped.TopicArn, Protocol: new("sqs"), Endpoint: new(f.attributes(q.Name)["QueueArn"])})
	Must(f.T, err)

	sends := [][2]string{{"send", url}, {"send-legacy", url}, {"publish", *raw.TopicArn}, {"publish", *wrapped.TopicArn}}
	for _, send := range sends {
		f.run(f.server.PythonPeer(f.Ctx, f.T, "testdata/peer.py", send[0], send[1], bucket), largeNote)
	}
	c := f.openExtended(bucket, "extended_queue="+q.Name)
	retried := c.FailOnce(c.Bus(), q)
	for range sends {
		if got := Await(c, retried); got != largeNote {
			f.T.Errorf("the peer's message came as %.100q", got)
		}
	}
	f.wantObjects(bucket, len(sends))
}

func testJava(f *fixture) {
	f.Ctx = f.peerContext()
	bucket := f.bucket()
	there, thereURL := f.createQueue(nil)
	back, backURL := f.createQueue(nil)
	c := f.openExtended(bucket, "extended_queue="+there.Name)
	b := c.Bus()
	for _, note := range []Note{smallNote, largeNote} {
		_, err := b.Send(f.Ctx, there.Name, note, staleHeaders...)
		Must(f.T, err)
	}
	wantBoth := func(who string, first, second Note) {
		if got := map[Note]bool{first: true, second: true}; !got[smallNote] || !got[largeNote] {
			f.T.Errorf("%s read %.100q and %.100q", who, first, second)
		}
	}
	output := f.run(f.server.JavaPeer(f.Ctx, f.T, "testdata/Peer.java", thereURL, backURL, bucket, "2"), Note{})
	wantBoth("the peer", f.readByPeer(output), f.readByPeer(output))
	retried := c.FailOnce(b, back)
	wantBoth("claimbus", Await(c, retried), Await(c, retried))
	f.wantObjects(bucket, 1) // the peer deleted ours, and wrote its own
}
