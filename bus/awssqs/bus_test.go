package awssqs_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/claimbus/claimbus/bus"
	. "github.com/claimbus/claimbus/bus/internal/queuetest" //nolint:revive // the tests' own vocabulary
)

func testCallsPerMessage(f *fixture) {
	const senders, each = 64, 25
	q, b := f.Queue(Name()), f.Bus()
	before := f.proxy.total()
	var running sync.WaitGroup
	for range senders {
		running.Go(func() {
			for range each {
				if _, err := b.Send(f.Ctx, q.Name, Note{Text: "small"}); err != nil {
					f.T.Error(err)
				}
			}
		})
	}
	running.Wait()
	calls := f.proxy.total() - before
	f.T.Logf("%d messages took %d calls", senders*each, calls)
	if n, err := f.Ready(f.Ctx, q.Name); n != senders*each || calls > senders*each/5 {
		f.T.Errorf("%d of %d messages arrived (%v), in %d calls", n, senders*each, err, calls)
	}
}

func testRefit(f *fixture) {
	q, _ := f.createQueue(map[string]string{"MaximumMessageSize": "4096"})
	f.RoundTrips(q, 3700, 100_000, 3000, 3500, 4096, 2<<20)
}

func testFIFORetry(f *fixture) {
	q, b := f.Queue(Name()+".fifo"), f.Bus()
	const count = 20
	for i := range count {
		_, err := b.Send(f.Ctx, q.Name, Note{Text: fmt.Sprint(i)}, bus.WithGroup("one"))
		Must(f.T, err)
	}
	handled := make(chan string, 2*count)
	f.Serve(b, q, func(_ context.Context, m *bus.Message[Note]) error {
		if m.Attempt == 1 && m.Body.Text == "3" {
			return fmt.Errorf("attempt %d fails", m.Attempt)
		}
		handled <- fmt.Sprint(m.Body.Text, "/", m.Attempt)
		return nil
	})
	// A FIFO queue implies Ordered, so the retry keeps its place.
	var got, want []string
	for i := range count {
		got = append(got, Await(f.Client, handled))
		want = append(want, fmt.Sprint(i, "/1"))
	}
	want[3] = "3/2"
	if !slices.Equal(got, want) {
		f.T.Errorf("got %v", got)
	}
}

func testPointerRetry(f *fixture) {
	bucket := f.bucket()
	q, url := f.createQueue(nil)
	_, err := f.s3.PutObject(f.Ctx, &s3.PutObjectInput{Bucket: &bucket, Key: new("key"), Body: strings.NewReader(`{"Text":"from Java"}`)})
	Must(f.T, err)
	_, err = f.sqs.SendMessage(f.Ctx, &sqs.SendMessageInput{QueueUrl: &url, MessageBody: new(string(pointerTo(legacyClass, bucket, "key")))})
	Must(f.T, err)
	c := Open(f.T, f.proxy.url+"&extended="+bucket)
	if got := Await(c, c.FailOnce(c.Bus(), q)); got.Text != "from Java" || f.proxy.count("DELETE object") > 0 {
		f.T.Errorf("got %q, after %d deletes", got, f.proxy.count("DELETE object"))
	}
}

// An endpoint that writes the Extended Client's format to its own queue must
// still be able to retry what another sender compressed.
func testSharedQueue(f *fixture) {
	q, sent := f.Queue(Name()), Note{Text: strings.Repeat("a", 2<<20)}
	_, err := f.Bus().Send(f.Ctx, q.Name, sent)
	Must(f.T, err)
	c := Open(f.T, fmt.Sprintf("%s&extended=%s&extended_queue=%s", f.proxy.url, f.bucket(), q.Name))
	if got := Await(c, c.FailOnce(c.Bus(), q)); got != sent {
		f.T.Errorf("got %d bytes", len(got.Text))
	}
}
