package awssqs_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/bus/awssqs"
	. "github.com/claimbus/claimbus/bus/internal/queuetest" //nolint:revive // the tests' own vocabulary
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/ledger"
)

func inAccount(t *testing.T, test func(*testing.T, *account, *Client)) {
	synctest.Test(t, func(t *testing.T) {
		a := newAccount()
		test(t, a, a.open(t, awssqs.Options{}))
	})
}

func numbered(prefix string, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint(prefix, i))
	}
	return names
}

func (a *account) wantDelivery(t *testing.T, queue string, topics ...string) {
	t.Helper()
	for _, topic := range topics {
		if !a.delivers(topic, queue) {
			t.Fatalf("an event of %s would not reach %s", topic, queue)
		}
	}
}

func TestNoLeaseHidesAMessageFromTwoProbes(t *testing.T) {
	inAccount(t, func(t *testing.T, a *account, _ *Client) {
		c := a.open(t, awssqs.Options{Lease: 12 * time.Hour})
		wantReady := func(queue string, want int) {
			t.Helper()
			if n, err := c.Ready(c.Ctx, queue); n != want || err != nil {
				t.Errorf("Ready(%s) = %d, %v; want %d", queue, n, err, want)
			}
		}
		c.From(c.Queue("ours")).Next()
		wantReady("ours", 0)
		time.Sleep(ledger.ConfirmAfter)
		wantReady("ours", 1)

		// Its other consumers hide a message for as long as the queue says.
		a.addQueue("shared", map[string]string{"VisibilityTimeout": "43200"})
		a.queues["shared"].hiddenUntil = time.Now().Add(12 * time.Hour)
		wantReady("shared", 1)
	})
}

func TestNewQueueWorksOnceDeclared(t *testing.T) {
	inAccount(t, func(t *testing.T, a *account, c *Client) {
		c.Put(c.Queue("plain"), Message("first"))
		began := time.Now()
		c.Queue("subscriber", "orders")
		a.wantDelivery(t, "subscriber", "orders")
		if took := time.Since(began); took > 2*time.Second {
			t.Errorf("a new queue took %v", took)
		}
	})
}

func TestAddedTopicWorksOnceDeclared(t *testing.T) {
	inAccount(t, func(t *testing.T, a *account, c *Client) {
		a.addQueue("billing", map[string]string{})
		short, cancel := context.WithTimeout(c.Ctx, 40*time.Second)
		defer cancel()
		began := time.Now()
		WantError(t, c.Declare(short, "billing", []string{"orders"}), "up to a minute", transport.ErrUnavailable)

		// Another process finds the work done, and waits for the rest of the minute.
		a.open(t, awssqs.Options{}).Queue("billing", "orders")
		a.wantDelivery(t, "billing", "orders")
		c.Queue("billing", "orders")
		if took := time.Since(began); took > 62*time.Second {
			t.Errorf("three tries took %v", took)
		}
	})
}

func TestQueueThatSNSCannotEncryptFor(t *testing.T) {
	inAccount(t, func(t *testing.T, a *account, c *Client) {
		for _, key := range []string{"alias/aws/sqs", "arn:aws:kms:us-east-1:" + accountID + ":alias/aws/sqs"} {
			a.addQueue("billing", map[string]string{"KmsMasterKeyId": key})
			c.Queue("billing")
			WantError(t, c.Declare(c.Ctx, "billing", []string{"orders"}), "alias/aws/sqs")
			if a.calls["Subscribe"] > 0 {
				t.Error("it was subscribed")
			}
			a.queues["billing"].attributes["Policy"] = `{"Statement":{"Principal":{"Service":"sns.amazonaws.com"}}}`
			findings, err := c.Transport.(transport.Inspector).Inspect(c.Ctx, "billing")
			if err != nil || len(findings) != 1 || !findings[0].DropsData {
				t.Errorf("Inspect = %v, %v", findings, err)
			}
		}
		a.addQueue("own-key", map[string]string{"KmsMasterKeyId": "alias/billing"})
		c.Queue("own-key", "orders")
	})
}

func TestFIFOQueueNeedsFIFOTopics(t *testing.T) {
	inAccount(t, func(t *testing.T, a *account, c *Client) {
		WantError(t, c.Declare(c.Ctx, "billing.fifo", []string{"orders.fifo", "refunds"}), "standard topic refunds")
		if len(a.calls) > 0 {
			t.Errorf("it made the calls %v", a.calls)
		}
		c.Queue("billing", "orders.fifo")
	})
}

func TestThrottledDeclareEnds(t *testing.T) {
	topics := numbered("t", 70)
	inAccount(t, func(t *testing.T, a *account, c *Client) {
		c.Queue("billing", topics...)
		a.wantDelivery(t, "billing", topics...)
	})
	// With so little of the quota, no one try is long enough for all the topics.
	inAccount(t, func(t *testing.T, a *account, c *Client) {
		a.listsPerSecond = 1
		for try := 1; ; try++ {
			ctx, cancel := context.WithTimeout(c.Ctx, 30*time.Second)
			err := c.Declare(ctx, "billing", topics)
			cancel()
			if err == nil {
				break
			}
			if try == 30 {
				t.Fatal(err)
			}
		}
		a.wantDelivery(t, "billing", topics...)
		if a.calls["CreateTopic"] != len(topics) {
			t.Errorf("%d calls to CreateTopic", a.calls["CreateTopic"])
		}
	})
}

func TestFullPolicy(t *testing.T) {
	inAccount(t, func(t *testing.T, a *account, c *Client) {
		const long = "a-topic-with-a-name-of-the-usual-length-"
		WantError(t, c.Declare(c.Ctx, "billing", numbered(long, 120)), "holds 8192 bytes")

		old, fresh := numbered(long, 90), numbered("new-"+long, 30)
		c.Queue("billing", old...)
		WantError(t, c.Declare(c.Ctx, "billing", fresh), "holds 8192 bytes")
		a.wantDelivery(t, "billing", old...)

		for _, gone := range old[50:] {
			a.topics[topicARN+gone].queues = nil
		}
		c.Queue("billing", fresh...)
		a.wantDelivery(t, "billing", append(fresh, old[:50]...)...)
	})
}

func TestLowerTopicLimitIsLearned(t *testing.T) {
	for _, denied := range [][]string{nil, {"GetTopicAttributes"}} {
		inAccount(t, func(t *testing.T, a *account, c *Client) {
			a.denied = denied
			c.Queue("billing", "orders")
			c.Put(topic("orders"), Message("before"))
			a.topics[topicARN+"orders"].limit = 8192

			// Each fits, and the batch does not.
			batch := []transport.Outgoing{Message(strings.Repeat("x", 5000)), Message(strings.Repeat("y", 5000))}
			for _, err := range c.Try(topic("orders"), batch...) {
				WantError(t, err, "limit", transport.ErrUnavailable)
			}
			c.Put(topic("orders"), batch...)

			// A new process learns it from one message, which the bus then moves to the store.
			b := a.open(t, awssqs.Options{}).Bus()
			_, err := b.Publish(c.Ctx, "orders", Noise(200_000))
			Must(t, err)
		})
	}
}

func TestUnheardIsAskedSparingly(t *testing.T) {
	inAccount(t, func(t *testing.T, a *account, c *Client) {
		a.topics[topicARN+"orders"] = &accountTopic{limit: 256 << 10}
		for range 20 {
			if err := c.Try(topic("orders"), Message("a"))[0]; !errors.Is(err, transport.ErrNoSubscriber) {
				t.Fatalf("got %v, want ErrNoSubscriber", err)
			}
		}
		a.topics[topicARN+"orders"].queues = []string{queueARN + "billing"}
		time.Sleep(10 * time.Second)
		c.Put(topic("orders"), Message("a"))
		if n := a.calls["ListSubscriptionsByTopic"]; n != 1 {
			t.Errorf("it listed %d times", n)
		}

		// A role that may only publish cannot tell, and is not held up.
		a.topics[topicARN+"orders"].queues, a.denied = nil, []string{"GetTopicAttributes", "ListSubscriptionsByTopic"}
		a.open(t, awssqs.Options{}).Put(topic("orders"), Message("a"))
	})
}

var pointerMessage = &transport.Envelope{Body: pointerTo(currentClass, "payloads", "k")}

func TestBucketInAnotherRegion(t *testing.T) {
	inAccount(t, func(t *testing.T, a *account, _ *Client) {
		misdirected := 0
		a.s3 = func(w http.ResponseWriter, r *http.Request) {
			if !strings.Contains(r.URL.Host, "eu-west-1") || !strings.Contains(r.Header.Get("Authorization"), "/eu-west-1/") {
				misdirected++
				w.Header().Set("X-Amz-Bucket-Region", "eu-west-1")
				answer(http.StatusMovedPermanently, "<Error><Code>PermanentRedirect</Code></Error>")(w, r)
				return
			}
			w.Header().Set("ETag", `"1"`)
			fmt.Fprint(w, "payload")
		}
		a.addQueue("legacy", map[string]string{})
		options := awssqs.Options{ExtendedBucket: "payloads", ExtendedQueues: []string{"legacy"}}
		reader, writer := a.open(t, options), a.open(t, options)
		for range 3 {
			got, err := reader.Transport.(transport.Resolver).Resolve(reader.Ctx, pointerMessage, 100)
			if string(got) != "payload" || err != nil {
				t.Fatalf("got %q, %v", got, err)
			}
			writer.Put(transport.Address{Name: "legacy"}, Message("\uffff"))
		}
		if misdirected != 2 {
			t.Errorf("%d requests went to the wrong region, want one for each process", misdirected)
		}
	})
}

func TestBucketTroubleIsWaitedOut(t *testing.T) {
	inAccount(t, func(t *testing.T, a *account, _ *Client) {
		resolver := a.open(t, awssqs.Options{ExtendedBucket: "payloads"}).Transport.(transport.Resolver)
		for code, status := range map[string]int{
			"KMS.DisabledException": 400, "KMS.KMSInvalidStateException": 400, "KMS.NotFoundException": 400,
			"PermanentRedirect": 301, "NoSuchBucket": 404, "NotInventedYet": 409,
		} {
			a.s3 = answer(status, "<Error><Code>"+code+"</Code><Message>its own words</Message></Error>")
			_, err := resolver.Resolve(t.Context(), pointerMessage, 100)
			WantError(t, err, "its own words", transport.ErrUnavailable)
		}
	})
}

func TestServerIsNamed(t *testing.T) {
	locator := newAccount().open(t, awssqs.Options{}).Transport.(transport.Locator)
	for to, want := range map[transport.Address]string{{Name: "billing"}: "sqs.us-east-1.amazonaws.com", topic("orders"): "sns.us-east-1.amazonaws.com"} {
		if got := locator.Server(to); got != want {
			t.Errorf("%v is at %q, want %q", to, got, want)
		}
	}
}
