package servicebus

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/claimbus/claimbus/bus/internal/cloudqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

// A subscription sets an event aside, in its dead-letter queue, when the queue
// that it forwards to is full or disabled. Azure never tries again, and the event
// takes up room in the topic until every publish is refused.
//
// A receiver takes such events from where they are. Moving them to the queue
// would need room there, and would make old events look new to Oldest.

const lookTimeout = 5 * time.Minute

// The properties that Azure adds to an event that it sets aside.
const (
	reasonProperty      = "DeadLetterReason"
	descriptionProperty = "DeadLetterErrorDescription"
)

// waitingIn counts the events that a subscription has failed to forward. One that
// does not exist has none.
func (t *Transport) waitingIn(ctx context.Context, s subscription) (int, error) {
	counts, err := t.subscriptionCounts(ctx, s)
	if errors.Is(err, transport.ErrNoRoute) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	waiting := int(counts.DeadLetterMessageCount) + int(counts.TransferDeadLetterMessageCount)
	if counts.ActiveMessageCount == 0 {
		return waiting, nil
	}
	// Events pass through a busy subscription all the time, and stay in a disabled one.
	settings, err := t.describeSubscription(ctx, s)
	if err != nil {
		return 0, err
	}
	if cloudqueue.Value(settings.Status) != admin.EntityStatusActive {
		waiting += int(counts.ActiveMessageCount)
	}
	return waiting, nil
}

// waitingFor counts the events that a queue's subscriptions have failed to forward.
func (t *Transport) waitingFor(ctx context.Context, queue string) (int, error) {
	subscriptions, err := t.subscriptionsOf(ctx, queue)
	if err != nil {
		return 0, err
	}
	total := 0
	for _, s := range subscriptions {
		n, err := t.waitingIn(ctx, s)
		if cannotManage(err) {
			n, err = t.peekAside(ctx, s)
		}
		if err != nil {
			return 0, err
		}
		total += n
	}
	return total, nil
}

// peekAside is waitingIn for credentials that may not manage the topic. It counts
// up to one. Credentials with no right on the topic cannot tell, and go by the
// queue alone.
func (t *Transport) peekAside(ctx context.Context, s subscription) (int, error) {
	link, err := t.openAside(asidePlace{s, azservicebus.SubQueueDeadLetter})
	if err != nil {
		return 0, err
	}
	defer closePromptly(func(ctx context.Context) { _ = link.Close(ctx) })
	n, err := peekFirst(ctx, link)
	if errors.Is(err, transport.ErrNoRoute) || errors.Is(err, transport.ErrDenied) {
		return 0, nil
	}
	return n, err
}

// asidePlace is one of a subscription's two dead-letter queues.
type asidePlace struct {
	subscription
	subQueue azservicebus.SubQueue
}

func (t *Transport) openAside(p asidePlace) (*azservicebus.Receiver, error) {
	return t.clients.Messaging.NewReceiverForSubscription(p.topic, p.name, &azservicebus.ReceiverOptions{SubQueue: p.subQueue})
}

// asideWatcher looks for a queue's events that were set aside, and holds the
// links to them. A link stays open until the receiver closes, because its
// deliveries are settled through it.
type asideWatcher struct {
	transport *Transport
	queue     string

	mu     sync.Mutex
	links  map[asidePlace]*azservicebus.Receiver // nil once closed
	filled []*azservicebus.Receiver              // the links that have events to give, in turn
	wake   context.CancelFunc                    // ends a wait on the queue itself
}

func (w *asideWatcher) run(ctx context.Context) {
	for {
		w.look(ctx)
		if pause.For(ctx, w.transport.timing.lookAside) != nil {
			return
		}
	}
}

// look has nobody to report to. What it misses waits for the next look, and
// meanwhile shows in Ready and Inspect.
func (w *asideWatcher) look(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lookTimeout)
	defer cancel()
	subscriptions, _ := w.transport.subscriptionsOf(ctx, w.queue)
	for _, s := range subscriptions {
		for _, place := range w.likelyPlaces(ctx, s) {
			w.lookIn(ctx, place)
		}
	}
}

func (w *asideWatcher) likelyPlaces(ctx context.Context, s subscription) (places []asidePlace) {
	usual := asidePlace{s, azservicebus.SubQueueDeadLetter}
	counts, err := w.transport.subscriptionCounts(ctx, s)
	if errors.Is(err, transport.ErrNoRoute) {
		return nil
	}
	if err != nil { // a peek needs only the right to listen
		return []asidePlace{usual}
	}
	if counts.DeadLetterMessageCount == 0 && counts.TransferDeadLetterMessageCount == 0 {
		return nil
	}
	// The index may know the subscription from a header alone.
	settings, err := w.transport.describeSubscription(ctx, s)
	if err != nil {
		return nil
	}
	if forwardTarget(&settings.SubscriptionProperties) != w.queue {
		w.transport.index.forget(w.queue, s)
		return nil
	}
	if counts.DeadLetterMessageCount > 0 {
		places = append(places, usual)
	}
	if counts.TransferDeadLetterMessageCount > 0 {
		places = append(places, asidePlace{s, azservicebus.SubQueueTransfer})
	}
	return places
}

func (w *asideWatcher) lookIn(ctx context.Context, place asidePlace) {
	link := w.link(place)
	if link == nil {
		return
	}
	// The peek also attaches the link. A receive that is refused would make the SDK
	// close the connection that all links share.
	if n, _ := peekFirst(ctx, link); n > 0 {
		w.offer(link)
	}
}

func (w *asideWatcher) link(place asidePlace) *azservicebus.Receiver {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.links != nil && w.links[place] == nil {
		if link, err := w.transport.openAside(place); err == nil {
			w.links[place] = link
		}
	}
	return w.links[place]
}

// offer puts a link at the end of the line of those that have events.
func (w *asideWatcher) offer(link *azservicebus.Receiver) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.Contains(w.filled, link) {
		w.filled = append(w.filled, link)
	}
	if w.wake != nil {
		w.wake()
	}
}

// next takes the first link out of that line, or returns nil.
func (w *asideWatcher) next() *azservicebus.Receiver {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.filled) == 0 {
		return nil
	}
	link := w.filled[0]
	w.filled = w.filled[1:]
	return link
}

// untilFilled returns a context for a wait on the queue itself. It ends when
// events are found aside, or after grace if some are there already.
func (w *asideWatcher) untilFilled(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.filled) > 0 {
		w.wake = nil
		return context.WithTimeout(ctx, grace)
	}
	ctx, cancel := context.WithCancel(ctx)
	w.wake = cancel
	return ctx, cancel
}

func (w *asideWatcher) close(ctx context.Context) {
	w.mu.Lock()
	links := slices.Collect(maps.Values(w.links))
	w.links = nil
	w.mu.Unlock()
	for _, link := range links {
		_ = link.Close(ctx)
	}
}
