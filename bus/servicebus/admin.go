package servicebus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
	"github.com/claimbus/claimbus/bus/transport"
)

// fullPage is the most entities that the service lists at once.
const fullPage = 100

var errListingMoved = fmt.Errorf("%w: azservicebus: the listing changed while it was read, and may be cut short", transport.ErrUnavailable)

// lookUp makes one of the admin client's Get calls. A missing entity is
// ErrNoRoute. The SDK gives nil for that and for any 404, whoever sent it, so the
// answer itself is read.
func lookUp[T any](ctx context.Context, t *Transport, get func(context.Context, *admin.Client) (*T, error)) (*T, error) {
	if t.clients.Admin == nil {
		return nil, t.errNoAdmin
	}
	var answer *http.Response
	entity, err := get(policy.WithCaptureResponse(ctx, &answer), t.clients.Admin)
	switch {
	case entity != nil || err != nil:
		return entity, classifyAdmin(err)
	case answer != nil && answer.StatusCode == http.StatusNotFound:
		return nil, classifyAdmin(runtime.NewResponseError(answer))
	}
	return nil, transport.ErrNoRoute
}

func (t *Transport) describe(ctx context.Context, queue string) (*admin.GetQueueResponse, error) {
	queue, err := entityName(queue)
	if err != nil {
		return nil, err
	}
	q, err := lookUp(ctx, t, func(ctx context.Context, c *admin.Client) (*admin.GetQueueResponse, error) {
		return c.GetQueue(ctx, queue, nil)
	})
	if err == nil && q.Status == nil { // the answer described a topic
		return nil, nameTaken(queue)
	}
	return q, err
}

func (t *Transport) queueCounts(ctx context.Context, queue string) (*admin.GetQueueRuntimePropertiesResponse, error) {
	return lookUp(ctx, t, func(ctx context.Context, c *admin.Client) (*admin.GetQueueRuntimePropertiesResponse, error) {
		return c.GetQueueRuntimeProperties(ctx, queue, nil)
	})
}

func (t *Transport) describeTopic(ctx context.Context, topic string) (*admin.GetTopicResponse, error) {
	existing, err := lookUp(ctx, t, func(ctx context.Context, c *admin.Client) (*admin.GetTopicResponse, error) {
		return c.GetTopic(ctx, topic, nil)
	})
	if err == nil && existing.Status == nil { // the answer described a queue
		return nil, nameTaken(topic)
	}
	return existing, err
}

func (t *Transport) countSubscriptions(ctx context.Context, topic string) (int, error) {
	counts, err := lookUp(ctx, t, func(ctx context.Context, c *admin.Client) (*admin.GetTopicRuntimePropertiesResponse, error) {
		return c.GetTopicRuntimeProperties(ctx, topic, nil)
	})
	if err != nil {
		return 0, err
	}
	return int(counts.SubscriptionCount), nil
}

// subscription names one subscription, in lower case.
type subscription struct{ topic, name string }

func (s subscription) String() string {
	return fmt.Sprintf("subscription %q of topic %q", s.name, s.topic)
}

func (t *Transport) describeSubscription(ctx context.Context, s subscription) (*admin.GetSubscriptionResponse, error) {
	return lookUp(ctx, t, func(ctx context.Context, c *admin.Client) (*admin.GetSubscriptionResponse, error) {
		return c.GetSubscription(ctx, s.topic, s.name, nil)
	})
}

func (t *Transport) subscriptionCounts(ctx context.Context, s subscription) (*admin.GetSubscriptionRuntimePropertiesResponse, error) {
	return lookUp(ctx, t, func(ctx context.Context, c *admin.Client) (*admin.GetSubscriptionRuntimePropertiesResponse, error) {
		return c.GetSubscriptionRuntimeProperties(ctx, s.topic, s.name, nil)
	})
}

// forwardTarget is the entity that a subscription forwards to, or "".
func forwardTarget(s *admin.SubscriptionProperties) string {
	target, err := url.Parse(cloudqueue.Value(s.ForwardTo))
	if err != nil {
		return ""
	}
	return strings.ToLower(strings.Trim(target.Path, "/"))
}

// forwarders lists a topic's subscriptions by the entity that each forwards to.
// Pages go by position, so a deletion between two of them hides an entry. That
// shows as fewer than were counted before the listing began.
func (t *Transport) forwarders(ctx context.Context, topic string, counted int) (map[string][]subscription, error) {
	byTarget := map[string][]subscription{}
	listed := map[subscription]bool{}
	for pages := t.clients.Admin.NewListSubscriptionsPager(topic, nil); pages.More(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, classifyAdmin(err)
		}
		for _, item := range page.Subscriptions {
			s := subscription{topic, strings.ToLower(item.SubscriptionName)}
			if target := forwardTarget(&item.SubscriptionProperties); target != "" && !listed[s] {
				byTarget[target] = append(byTarget[target], s)
			}
			listed[s] = true
		}
		if len(page.Subscriptions) < fullPage && len(listed) >= counted {
			break
		}
	}
	if len(listed) < counted {
		return nil, errListingMoved
	}
	return byTarget, nil
}

// steadily repeats a listing that changes under it, a few times.
func steadily[T any](list func() (T, error)) (result T, err error) {
	for range 3 {
		result, err = list()
		if !errors.Is(err, errListingMoved) {
			break
		}
	}
	return result, err
}

// topicForwarders is forwarders for a topic that may not exist.
func (t *Transport) topicForwarders(ctx context.Context, topic string) (map[string][]subscription, error) {
	return steadily(func() (map[string][]subscription, error) {
		counted, err := t.countSubscriptions(ctx, topic)
		if errors.Is(err, transport.ErrNoRoute) {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		byTarget, err := t.forwarders(ctx, topic, counted)
		if errors.Is(err, transport.ErrNoRoute) { // the topic has just gone
			return nil, errListingMoved
		}
		return byTarget, err
	})
}

// allForwarders is forwarders for every topic in the namespace.
func (t *Transport) allForwarders(ctx context.Context) (map[string][]subscription, error) {
	topics, err := steadily(func() (map[string]bool, error) { return t.allTopics(ctx) })
	if err != nil {
		return nil, err
	}
	all := map[string][]subscription{}
	for _, topic := range slices.Sorted(maps.Keys(topics)) {
		byTarget, err := t.topicForwarders(ctx, topic)
		if err != nil {
			return nil, err
		}
		for target, subscriptions := range byTarget {
			all[target] = append(all[target], subscriptions...)
		}
	}
	return all, nil
}

// allTopics has no count to check against. So it reads a listing of several pages
// twice, and trusts it if nothing went from one to the other.
func (t *Transport) allTopics(ctx context.Context) (map[string]bool, error) {
	first, err := t.listTopics(ctx)
	if err != nil || len(first) < fullPage {
		return first, err
	}
	second, err := t.listTopics(ctx)
	if err != nil {
		return nil, err
	}
	for topic := range first {
		if !second[topic] {
			return nil, errListingMoved
		}
	}
	return second, nil
}

func (t *Transport) listTopics(ctx context.Context) (map[string]bool, error) {
	if t.clients.Admin == nil {
		return nil, t.errNoAdmin
	}
	topics := map[string]bool{}
	for pages := t.clients.Admin.NewListTopicsPager(nil); pages.More(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, classifyAdmin(err)
		}
		for _, topic := range page.Topics {
			topics[strings.ToLower(topic.TopicName)] = true
		}
	}
	return topics, nil
}

// cannotManage reports whether err says that these clients may not make a
// management call, now or later.
func cannotManage(err error) bool {
	return errors.Is(err, transport.ErrDenied) || errors.Is(err, errors.ErrUnsupported)
}
