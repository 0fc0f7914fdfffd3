package servicebus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/azureconf"
)

// unlimitedDeliveries leaves it to the bus to give up on a message.
const unlimitedDeliveries = math.MaxInt32

// entityMegabytes is the most that every tier gives a queue or a topic. The
// default is a fifth of it. What is set aside for one subscriber fills its topic.
const entityMegabytes = 5120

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
		names[i], err = entityName(name)
		if err != nil {
			return "", nil, err
		}
	}
	queue = names[0]
	topics = slices.Compact(slices.Sorted(slices.Values(names[1:])))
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
		"MaxSizeInMegabytes": fmt.Sprint(entityMegabytes),
	}}}
	for _, topic := range topics {
		plan = append(plan, transport.Resource{
			Kind: "topic", Name: topic, Settings: map[string]string{"MaxSizeInMegabytes": fmt.Sprint(entityMegabytes), "SupportOrdering": "true"},
		}, transport.Resource{
			Kind: "subscription", Name: topic + "/" + subscriptionName(queue),
			Settings: map[string]string{"ForwardTo": queue, "LockDuration": t.lockDuration(), "MaxDeliveryCount": fmt.Sprint(unlimitedDeliveries)},
		})
	}
	return plan, nil
}

// Declare implements [transport.Transport]. Where all is there, it makes one
// call for the queue and one for each topic, and changes nothing.
func (t *Transport) Declare(ctx context.Context, queue string, topics []string) error {
	return t.declare(ctx, queue, topics, false)
}

func (t *Transport) declare(ctx context.Context, queue string, topics []string, ordered bool) error {
	queue, topics, err := entityNames(queue, topics)
	switch {
	case err != nil:
		return err
	case len(topics) > 0 && t.clients.Host == "":
		return errors.New("azservicebus: subscribing needs Clients.Host")
	}
	if err := t.declareQueue(ctx, queue, ordered); err != nil {
		return err
	}
	for _, topic := range topics {
		if ordered {
			if _, err := t.checkTopicOrder(ctx, topic); err != nil {
				return err
			}
		}
		if err := t.subscribe(ctx, topic, queue); err != nil {
			return err
		}
	}
	t.index.markDeclared(queue)
	return nil
}

// ensure creates what check does not find. If another process is doing the same,
// what that creates is checked in turn. Creating changes nothing that exists, so
// any 404 is reason enough to try.
func ensure(check, create func() error) error {
	if err := check(); !errors.Is(err, transport.ErrNoRoute) && azureconf.Status(err) != http.StatusNotFound {
		return err
	}
	err := create()
	if azureconf.Status(err) != http.StatusConflict {
		return err
	}
	if again := check(); !errors.Is(again, transport.ErrNoRoute) {
		return again
	}
	return err
}

// createEntity makes a queue or a topic, partitioned only if it must be. A premium
// namespace with partitions refuses any other, and does not say that it has them.
func (t *Transport) createEntity(ctx context.Context, create func(partitioned *bool) error) error {
	err := classifyAdmin(create(nil))
	if azureconf.Status(err) != http.StatusBadRequest {
		return err
	}
	namespace, unknown := t.clients.Admin.GetNamespaceProperties(ctx, nil)
	if unknown != nil || !strings.EqualFold(namespace.SKU, "Premium") {
		return err
	}
	if again := classifyAdmin(create(new(true))); azureconf.Status(again) != http.StatusBadRequest {
		return again
	}
	return err
}

func (t *Transport) declareQueue(ctx context.Context, queue string, ordered bool) error {
	var requiresSession *bool
	if ordered {
		requiresSession = new(true)
	}
	return ensure(func() error {
		existing, err := t.describe(ctx, queue)
		if err == nil && ordered && !cloudqueue.Value(existing.RequiresSession) {
			return errNoSessions
		}
		return err
	}, func() error {
		return t.createEntity(ctx, func(partitioned *bool) error {
			_, err := t.clients.Admin.CreateQueue(ctx, queue, &admin.CreateQueueOptions{Properties: &admin.QueueProperties{
				LockDuration: new(t.lockDuration()), MaxDeliveryCount: new(int32(unlimitedDeliveries)),
				MaxSizeInMegabytes: new(int32(entityMegabytes)), EnablePartitioning: partitioned, RequiresSession: requiresSession,
			}})
			return err
		})
	})
}

func (t *Transport) declareTopic(ctx context.Context, topic string) error {
	return ensure(func() error {
		_, err := t.describeTopic(ctx, topic)
		return err
	}, func() error {
		return t.createEntity(ctx, func(partitioned *bool) error {
			_, err := t.clients.Admin.CreateTopic(ctx, topic, &admin.CreateTopicOptions{Properties: &admin.TopicProperties{
				MaxSizeInMegabytes: new(int32(entityMegabytes)), EnablePartitioning: partitioned, SupportOrdering: new(partitioned == nil),
			}})
			return err
		})
	})
}

func (t *Transport) subscribe(ctx context.Context, topic, queue string) error {
	s := subscription{topic, subscriptionName(queue)}
	err := ensure(func() error {
		existing, err := t.describeSubscription(ctx, s)
		if err == nil && forwardTarget(&existing.SubscriptionProperties) != queue {
			return fmt.Errorf("azservicebus: %v exists, and does not forward to queue %q", s, queue)
		}
		if azureconf.Status(err) == http.StatusBadRequest { // the topic's name may be a queue's
			_, taken := t.describeTopic(ctx, topic)
			return cmp.Or(taken, err)
		}
		return err
	}, func() error {
		if err := t.declareTopic(ctx, topic); err != nil {
			return err
		}
		_, err := t.clients.Admin.CreateSubscription(ctx, topic, s.name, &admin.CreateSubscriptionOptions{Properties: &admin.SubscriptionProperties{
			ForwardTo: new("sb://" + t.clients.Host + "/" + queue), MaxDeliveryCount: new(int32(unlimitedDeliveries)),
			LockDuration: new(t.lockDuration()), // of the events that are set aside
		}})
		return classifyAdmin(err)
	})
	if err == nil {
		t.index.add(queue, s)
	}
	return err
}

// Remove implements [transport.Remover]. Topics stay, since others share them.
func (t *Transport) Remove(ctx context.Context, queue string) error {
	_, missing := t.describe(ctx, queue)
	if missing != nil && !errors.Is(missing, transport.ErrNoRoute) {
		return missing
	}
	queue = strings.ToLower(queue)
	all, err := t.allForwarders(ctx)
	if err != nil {
		return err
	}
	for _, s := range all[queue] {
		if err := t.deleteSubscription(ctx, queue, s); err != nil {
			return err
		}
	}
	if missing != nil {
		return nil
	}
	_, err = t.clients.Admin.DeleteQueue(ctx, queue, nil)
	return deleted(err)
}

// deleted is the result of a call that deletes: an entity that had gone is no error.
func deleted(err error) error {
	if err = classifyAdmin(err); errors.Is(err, transport.ErrNoRoute) {
		return nil
	}
	return err
}
