package servicebus

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/azureconf"
)

// unlimitedDeliveries leaves it to the bus to give up on a message.
const unlimitedDeliveries = math.MaxInt32

// queueMegabytes is the most that every tier gives a queue. The default is a
// fifth of it, and a subscription dead-letters what a full queue refuses.
const queueMegabytes = 5120

var errNoAdmin = fmt.Errorf("azservicebus: this needs Clients.Admin: %w", errors.ErrUnsupported)

func (t *Transport) lockDuration() string { return fmt.Sprintf("PT%dS", cloudqueue.Seconds(t.lease)) }

// subscriptionName is the queue's name, where a subscription may have it.
func subscriptionName(queue string) string {
	const longest = 50
	if len(queue) <= longest && !strings.Contains(queue, "/") {
		return queue
	}
	readable, suffix := strings.ReplaceAll(queue, "/", "-"), "-"+cloudqueue.Digest(queue)[:16]
	return readable[:min(len(readable), longest-len(suffix))] + suffix
}

func entityNames(queue string, topics []string) (string, []string, error) {
	names := append([]string{queue}, topics...)
	for i, name := range names {
		var err error
		if names[i], err = entityName(name); err != nil {
			return "", nil, err
		}
	}
	queue, topics = names[0], slices.Compact(slices.Sorted(slices.Values(names[1:])))
	if slices.Contains(topics, queue) {
		return "", nil, nameTaken(queue)
	}
	return queue, topics, nil
}

func nameTaken(name string) error {
	return fmt.Errorf("azservicebus: a queue and a topic cannot both be named %q", name)
}

// Topology implements [transport.Planner].
func (t *Transport) Topology(queue string, topics []string) ([]transport.Resource, error) {
	queue, topics, err := entityNames(queue, topics)
	if err != nil {
		return nil, err
	}
	plan := []transport.Resource{{Kind: "queue", Name: queue, Settings: map[string]string{
		"LockDuration": t.lockDuration(), "MaxDeliveryCount": fmt.Sprint(unlimitedDeliveries),
		"MaxSizeInMegabytes": fmt.Sprint(queueMegabytes),
	}}}
	for _, topic := range topics {
		plan = append(plan, transport.Resource{Kind: "topic", Name: topic}, transport.Resource{
			Kind: "subscription", Name: topic + "/" + subscriptionName(queue),
			Settings: map[string]string{"ForwardTo": queue, "MaxDeliveryCount": fmt.Sprint(unlimitedDeliveries)},
		})
	}
	return plan, nil
}

// Declare implements [transport.Transport]. Each subscription forwards to the queue.
func (t *Transport) Declare(ctx context.Context, queue string, topics []string) error {
	queue, topics, err := entityNames(queue, topics)
	switch {
	case err != nil:
		return err
	case len(topics) > 0 && t.clients.Host == "":
		return errors.New("azservicebus: subscribing needs Clients.Host")
	}
	err = ensure(func() error {
		_, err := t.describe(ctx, queue)
		return err
	}, func() error {
		_, err := t.clients.Admin.CreateQueue(ctx, queue, &admin.CreateQueueOptions{Properties: &admin.QueueProperties{
			LockDuration: new(t.lockDuration()), MaxDeliveryCount: new(int32(unlimitedDeliveries)),
			MaxSizeInMegabytes: new(int32(queueMegabytes)),
		}})
		return err
	})
	for _, topic := range topics {
		if err == nil {
			err = t.declareTopic(ctx, topic)
		}
		if err == nil {
			err = t.subscribe(ctx, topic, queue)
		}
	}
	return err
}

// ensure creates what check does not find. If another process is doing the same,
// what that creates is checked in turn.
func ensure(check, create func() error) error {
	if err := check(); !errors.Is(err, transport.ErrNoRoute) {
		return err
	}
	err := classifyAdmin(create())
	if azureconf.Status(err) != http.StatusConflict {
		return err
	}
	if again := check(); !errors.Is(again, transport.ErrNoRoute) {
		return again
	}
	return fmt.Errorf("%w: %w", transport.ErrUnavailable, err)
}

// found makes an error of the nil by which the SDK says that an entity is missing.
func found[T any](entity *T, err error) (*T, error) {
	if entity == nil && err == nil {
		return nil, transport.ErrNoRoute
	}
	return entity, classifyAdmin(err)
}

func (t *Transport) describe(ctx context.Context, queue string) (*admin.GetQueueResponse, error) {
	if t.clients.Admin == nil {
		return nil, errNoAdmin
	}
	queue, err := entityName(queue)
	if err != nil {
		return nil, err
	}
	q, err := found(t.clients.Admin.GetQueue(ctx, queue, nil))
	if err == nil && q.Status == nil { // the answer described a topic
		return nil, nameTaken(queue)
	}
	return q, err
}

func (t *Transport) declareTopic(ctx context.Context, topic string) error {
	return ensure(func() error {
		existing, err := found(t.clients.Admin.GetTopic(ctx, topic, nil))
		if err == nil && existing.Status == nil {
			return nameTaken(topic)
		}
		return err
	}, func() error {
		_, err := t.clients.Admin.CreateTopic(ctx, topic, nil)
		return err
	})
}

func (t *Transport) subscribe(ctx context.Context, topic, queue string) error {
	name := subscriptionName(queue)
	return ensure(func() error {
		existing, err := found(t.clients.Admin.GetSubscription(ctx, topic, name, nil))
		if err == nil && !forwardsTo(existing, queue) {
			return fmt.Errorf("azservicebus: subscription %q of topic %q exists, and does not forward to queue %q", name, topic, queue)
		}
		return err
	}, func() error {
		_, err := t.clients.Admin.CreateSubscription(ctx, topic, name, &admin.CreateSubscriptionOptions{Properties: &admin.SubscriptionProperties{
			ForwardTo: new("sb://" + t.clients.Host + "/" + queue), MaxDeliveryCount: new(int32(unlimitedDeliveries)),
		}})
		return err
	})
}

func forwardsTo(s *admin.GetSubscriptionResponse, queue string) bool {
	target, err := url.Parse(cloudqueue.Value(s.ForwardTo))
	return err == nil && strings.EqualFold(strings.Trim(target.Path, "/"), queue)
}

// Remove implements [transport.Remover]. Topics stay, since others share them.
func (t *Transport) Remove(ctx context.Context, queue string) error {
	if _, err := t.describe(ctx, queue); err != nil && !errors.Is(err, transport.ErrNoRoute) {
		return err
	}
	queue = strings.ToLower(queue)
	err := t.eachSubscription(ctx, queue, func(topic, name string) error {
		_, err := t.clients.Admin.DeleteSubscription(ctx, topic, name, nil)
		return classifyAdmin(err)
	})
	if err != nil {
		return err
	}
	if _, err := t.clients.Admin.DeleteQueue(ctx, queue, nil); azureconf.Status(err) != http.StatusNotFound {
		return classifyAdmin(err)
	}
	return nil
}

// eachSubscription visits the subscriptions that Declare made for a queue. One
// that goes meanwhile is no error.
func (t *Transport) eachSubscription(ctx context.Context, queue string, visit func(topic, name string) error) error {
	name := subscriptionName(queue)
	for pages := t.clients.Admin.NewListTopicsPager(nil); pages.More(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return classifyAdmin(err)
		}
		for _, topic := range page.Topics {
			existing, err := found(t.clients.Admin.GetSubscription(ctx, topic.TopicName, name, nil))
			if err == nil && forwardsTo(existing, queue) {
				err = visit(topic.TopicName, name)
			}
			if err != nil && !errors.Is(err, transport.ErrNoRoute) {
				return err
			}
		}
	}
	return nil
}
