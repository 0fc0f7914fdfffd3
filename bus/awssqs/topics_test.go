package awssqs_test

import (
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/sns"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	. "github.com/claimbus/claimbus/bus/internal/queuetest" //nolint:revive // the tests' own vocabulary
	"github.com/claimbus/claimbus/bus/transport"
)

func topic(name string) transport.Address { return transport.Address{Name: name, Topic: true} }

func (f *fixture) wantSubscribers(topic string, want ...string) {
	f.T.Helper()
	got, err := f.Transport.(transport.SubscriberLister).Subscribers(f.Ctx, topic)
	slices.Sort(want)
	if err != nil || !slices.Equal(got, want) {
		f.T.Errorf("the subscribers are %v, %v; want %v", got, err, want)
	}
}

func testUnsubscribe(f *fixture) {
	unsubscriber := f.Transport.(transport.Unsubscriber)
	dropped, kept := Name(), Name()
	q, other := f.Queue(Name(), dropped, kept), f.Queue(Name(), dropped)
	f.wantSubscribers(dropped, q.Name, other.Name)
	f.wantSubscribers(Name())

	for range 2 {
		Must(f.T, unsubscriber.Unsubscribe(f.Ctx, q.Name, dropped))
	}
	f.wantSubscribers(dropped, other.Name)
	if policy := f.attributes(q.Name)["Policy"]; strings.Contains(policy, dropped) || !strings.Contains(policy, kept) {
		f.T.Errorf("the policy is %s", policy)
	}
	f.Put(topic(dropped), Message("dropped"))
	f.Put(topic(kept), Message("kept"))
	if d := f.From(q).Take(); string(d.Body) != "kept" {
		f.T.Errorf("got %q", d.Body)
	}
	Must(f.T, unsubscriber.Unsubscribe(f.Ctx, q.Name, kept))
	if policy := f.attributes(q.Name)["Policy"]; policy != "" {
		f.T.Errorf("with no topic left, the policy is %s", policy)
	}
	Must(f.T, unsubscriber.Unsubscribe(f.Ctx, q.Name, Name()), unsubscriber.Unsubscribe(f.Ctx, Name(), kept))

	// A subscription outlives a queue that was deleted by hand.
	found, err := f.sqs.GetQueueUrl(f.Ctx, &sqs.GetQueueUrlInput{QueueName: &other.Name})
	Must(f.T, err)
	_, err = f.sqs.DeleteQueue(f.Ctx, &sqs.DeleteQueueInput{QueueUrl: found.QueueUrl})
	Must(f.T, err, unsubscriber.Unsubscribe(f.Ctx, other.Name, dropped))
	f.wantSubscribers(dropped)

	lister := f.Transport.(transport.SubscriberLister)
	f.proxy.fail("ListSubscriptionsByTopic", answer(http.StatusOK, ""))
	_, err = lister.Subscribers(f.Ctx, kept)
	WantError(f.T, err, "", transport.ErrUnavailable)
	f.proxy.fail("ListSubscriptionsByTopic", refuseSNS(http.StatusForbidden, "AuthorizationError", "played"))
	_, err = lister.Subscribers(f.Ctx, kept)
	WantError(f.T, err, "AuthorizationError", transport.ErrDenied)
}

func testUnheard(f *fixture) {
	name := Name()
	wantUnheard := func(to transport.Address) {
		f.T.Helper()
		for _, err := range f.Try(to, Message("a"), Message("b")) {
			if !errors.Is(err, transport.ErrNoSubscriber) {
				f.T.Errorf("got %v, want ErrNoSubscriber", err)
			}
		}
	}
	wantUnheard(topic(name))
	created, err := f.sns.CreateTopic(f.Ctx, &sns.CreateTopicInput{Name: &name})
	Must(f.T, err)
	wantUnheard(topic(name))
	wantUnheard(topic(*created.TopicArn))
	WantError(f.T, f.Try(topic(*created.TopicArn+"-typo"), Message("a"))[0], "never created", transport.ErrNoRoute)

	f.Queue(Name(), name)
	f.Put(topic(name), Message("heard"))
	before := f.proxy.total()
	f.Put(topic(name), Message("heard"))
	if calls := f.proxy.total() - before; calls != 1 {
		f.T.Errorf("a second publish took %d calls", calls)
	}
}
