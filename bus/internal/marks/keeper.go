// Package marks ties the ledger's marks to a broker. A mark keeps the blobs of a
// destination until its reader has caught up, so two things must stay true:
//
//   - Once a send of blobs has succeeded, each queue that got the message has a
//     mark, as far as the broker can name those queues ([Keeper.Cover]).
//   - A mark moves only as far as its own broker proves that the queue has been
//     consumed ([Reader]).
//
// When in doubt, a mark is made and does not move: that only keeps blobs longer.
package marks

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/hourly"
	"github.com/claimbus/claimbus/internal/ledger"
)

const (
	// askTimeout bounds a question to the broker that a send waits for.
	askTimeout = 10 * time.Second
	// lastTimeout bounds what is left to do when an endpoint or the bus stops.
	lastTimeout = time.Second
)

// Config is what a Keeper works with.
type Config struct {
	Transport transport.Transport
	Ledger    *ledger.Ledger
	Logger    *slog.Logger
	// Foreign are the queues and topics whose readers write no marks.
	Foreign map[databus.Destination]bool
	// NoDeclare forbids storing an identity on the broker.
	NoDeclare bool
}

// Keeper keeps the marks of one bus. It is safe for concurrent use.
type Keeper struct {
	Config
	life    context.Context
	brokers hourly.Map[transport.Address, ledger.Broker]

	covered  hourly.Map[databus.Destination, struct{}]
	covering singleflight.Group

	listing    *semaphore.Weighted // lets endpoints that start together share one
	topicMarks hourly.Map[struct{}, map[ledger.Holder][]databus.Destination]

	mu      sync.Mutex
	stale   map[databus.Destination]Place // to be covered again
	recheck *time.Timer
}

// Place is a queue or a topic, on the broker and in the store.
type Place struct {
	Address     transport.Address
	Destination databus.Destination
}

// New returns a Keeper that works until life ends.
func New(life context.Context, config Config) *Keeper {
	return &Keeper{Config: config, life: life, listing: semaphore.NewWeighted(1)}
}

// Broker says which broker has an address. It is zero if the transport cannot tell.
func (k *Keeper) Broker(ctx context.Context, to transport.Address) (ledger.Broker, error) {
	identifier, ok := k.Transport.(transport.BrokerIdentifier)
	known, found := k.brokers.Get(to)
	if !ok || found {
		return known, nil
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if declarer, ok := identifier.(transport.IdentityDeclarer); ok && !k.NoDeclare {
		if err := declarer.DeclareIdentity(ctx, to); err != nil {
			return ledger.Broker{}, err
		}
	}
	broker, err := identifier.IdentifyBroker(ctx, to)
	if err != nil {
		return ledger.Broker{}, err
	}
	k.brokers.Set(to, ledger.Broker(broker))
	return ledger.Broker(broker), nil
}

// reader is the endpoint of a queue, on this broker.
func (k *Keeper) reader(ctx context.Context, queue Place) (ledger.Reader, error) {
	broker, err := k.Broker(ctx, queue.Address)
	return ledger.Reader{Holder: ledger.Holder(queue.Destination), Broker: broker}, err
}

// Forget deletes the mark that a queue of this broker has on a topic.
func (k *Keeper) Forget(ctx context.Context, queue Place, topic databus.Destination) error {
	reader, err := k.reader(ctx, queue)
	if errors.Is(err, transport.ErrNoRoute) {
		return nil // nothing tells its mark from that of another broker's queue
	} else if err != nil {
		return err
	}
	k.covered.Delete(topic)
	return k.Ledger.ForgetReader(ctx, topic, reader)
}

// topicsOf lists the topics on which a holder has a mark, on any broker.
func (k *Keeper) topicsOf(ctx context.Context, holder ledger.Holder) ([]databus.Destination, error) {
	if err := k.listing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer k.listing.Release(1)
	if topics, found := k.topicMarks.Get(struct{}{}); found {
		return topics[holder], nil
	}
	listed, err := k.Ledger.ListMarks(ctx, "")
	if err != nil && !errors.Is(err, transport.ErrDenied) {
		return nil, err
	}
	topics := map[ledger.Holder][]databus.Destination{}
	for _, m := range listed {
		if holder := m.Holder.Base(); holder != ledger.Holder(m.Destination) {
			topics[holder] = append(topics[holder], m.Destination)
		}
	}
	k.topicMarks.Set(struct{}{}, topics)
	return topics[holder], nil
}
