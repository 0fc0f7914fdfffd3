package servicebus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/claimbus/claimbus/bus/transport"
)

const (
	// scanEvery is the least time between listings of the whole namespace. Each
	// process adds up to as much again, so that a fleet does not list all at once.
	scanEvery = time.Hour
	// maxIndexed bounds the queues that the index marks, and one queue's subscriptions.
	maxIndexed = 10_000
)

// Subscribers implements [transport.SubscriberLister]. A subscription that does
// not forward is read by other software, and has no queue to name.
func (t *Transport) Subscribers(ctx context.Context, topic string) ([]string, error) {
	topic, err := entityName(topic)
	if err != nil {
		return nil, err
	}
	if t.clients.Admin == nil { // it may publish and not list
		return nil, fmt.Errorf("%w: %w", transport.ErrDenied, t.errNoAdmin)
	}
	byTarget, err := t.topicForwarders(ctx, topic)
	return slices.Sorted(maps.Keys(byTarget)), err
}

// Unsubscribe implements [transport.Unsubscriber]. It fails while events that
// were published to the queue wait in the subscription, as they would go with it.
func (t *Transport) Unsubscribe(ctx context.Context, queue, topic string) error {
	queue, topics, err := entityNames(queue, []string{topic})
	if err != nil {
		return err
	}
	byTarget, err := t.topicForwarders(ctx, topics[0])
	if err != nil {
		return err
	}
	for _, s := range byTarget[queue] {
		if err := t.checkNothingAside(ctx, queue, s); err != nil {
			return err
		}
		if err := t.deleteSubscription(ctx, queue, s); err != nil {
			return err
		}
	}
	return nil
}

func (t *Transport) checkNothingAside(ctx context.Context, queue string, s subscription) error {
	waiting, err := t.waitingIn(ctx, s)
	if err != nil || waiting == 0 {
		return err
	}
	_, err = t.describe(ctx, queue)
	if errors.Is(err, transport.ErrNoRoute) { // nobody is left to handle them
		return nil
	}
	if err != nil {
		return err
	}
	return fmt.Errorf("azservicebus: %v holds %d events that queue %q could not take: run its endpoint until they are handled, and unsubscribe again", s, waiting, queue)
}

func (t *Transport) deleteSubscription(ctx context.Context, queue string, s subscription) error {
	_, err := t.clients.Admin.DeleteSubscription(ctx, s.topic, s.name, nil)
	if err = deleted(err); err == nil {
		t.index.forget(queue, s)
	}
	return err
}

// subscriptionIndex knows which subscriptions forward to which queue. Azure cannot
// be asked that, so it learns from Declare, from the topics of the events that
// arrive, and from a listing of the namespace where that is allowed.
type subscriptionIndex struct {
	scans singleflight.Group

	mu       sync.Mutex
	byQueue  map[string]map[subscription]bool
	declared map[string]bool // the queues whose topics Declare has named
	scanned  bool
	nextScan time.Time
}

func newSubscriptionIndex() *subscriptionIndex {
	return &subscriptionIndex{
		byQueue: map[string]map[subscription]bool{}, declared: map[string]bool{}, nextScan: time.Now().Add(scanEvery/2 + rand.N(scanEvery)),
	}
}

func (x *subscriptionIndex) add(queue string, s subscription) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byQueue[queue] == nil {
		x.byQueue[queue] = map[subscription]bool{}
	}
	if len(x.byQueue[queue]) < maxIndexed {
		x.byQueue[queue][s] = true
	}
}

func (x *subscriptionIndex) forget(queue string, s subscription) {
	x.mu.Lock()
	defer x.mu.Unlock()
	delete(x.byQueue[queue], s)
}

func (x *subscriptionIndex) of(queue string) []subscription {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Collect(maps.Keys(x.byQueue[queue]))
}

// needsScan spares an endpoint that declares its topics a listing when it starts.
func (x *subscriptionIndex) needsScan(queue string) bool {
	x.mu.Lock()
	defer x.mu.Unlock()
	return time.Now().After(x.nextScan) || !x.scanned && !x.declared[queue]
}

func (x *subscriptionIndex) markDeclared(queue string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if len(x.declared) < maxIndexed { // a process that sends replies can declare queues without end
		x.declared[queue] = true
	}
}

func (x *subscriptionIndex) markScanned() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.scanned = true
	x.nextScan = time.Now().Add(scanEvery + rand.N(scanEvery))
}

// subscriptionsOf names the subscriptions that may forward to a queue. With an
// error, there may be more.
func (t *Transport) subscriptionsOf(ctx context.Context, queue string) ([]subscription, error) {
	if !t.index.needsScan(queue) {
		return t.index.of(queue), nil
	}
	var err error
	select {
	case result := <-t.index.scans.DoChan("", func() (any, error) { return nil, t.scan(ctx) }):
		err = result.Err
	case <-ctx.Done():
		err = ctx.Err()
	}
	if errors.Is(err, context.Canceled) && ctx.Err() == nil { // the caller that began the scan gave up
		return t.subscriptionsOf(ctx, queue)
	}
	return t.index.of(queue), err
}

func (t *Transport) scan(ctx context.Context) error {
	all, err := t.allForwarders(ctx)
	if err != nil && !cannotManage(err) {
		return err
	}
	for queue, subscriptions := range all {
		for _, s := range subscriptions {
			t.index.add(queue, s)
		}
	}
	t.index.markScanned()
	return nil
}
