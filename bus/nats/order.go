package nats

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/natsconf"
	"github.com/claimbus/claimbus/internal/pause"
)

// JetStream knows nothing of groups, and delivers a message again whenever its
// lease ends, behind later ones. So order takes three things:
//
//   - One receiver at a time has the queue's [lock].
//   - It first rewinds each consumer to the oldest unacknowledged message.
//   - It checks that no delivery is missing, and otherwise ends, so that the next rewinds.

// orderedPrefetch is how many messages can wait behind failing ones before other groups stop.
const orderedPrefetch = 8192

// orderedReceiver hides SetPrefetch, which would hand messages back out of turn.
type orderedReceiver struct{ transport.Receiver }

func (orderedReceiver) Exclusive() {}

// order is how far a source has come since it was rewound.
type order struct {
	deliveries uint64 // so far, which the server numbers from one
	lastSeq    uint64
	// seenUpTo is how far earlier receivers had come. Rewinding clears the server's own counts.
	seenUpTo uint64
}

// DeclareOrdered implements [transport.Orderer]. Any queue can keep order.
func (t *Transport) DeclareOrdered(ctx context.Context, queue string, topics []string) error {
	return t.Declare(ctx, queue, topics)
}

// OrderedTopology implements [transport.OrderPlanner]. The lock is not planned,
// since each receiver makes its own.
func (t *Transport) OrderedTopology(queue string, topics []string) ([]transport.Resource, error) {
	return t.Topology(queue, topics)
}

// InspectOrder implements [transport.OrderPlanner].
func (t *Transport) InspectOrder(ctx context.Context, queue string) ([]blobstore.Finding, error) {
	_, err := t.connectForOrder(ctx, queue)
	return nil, err
}

func (t *Transport) connectForOrder(ctx context.Context, queue string) (*natsconf.Conn, error) {
	conn, err := t.connectFor(ctx, queue)
	if err != nil {
		return nil, err
	}
	if err := needVersion(conn, 14, "an ordered endpoint"); err != nil {
		return nil, err
	}
	_, err = t.readableConsumersOf(ctx, conn, queue)
	return conn, err
}

// OpenOrderedReceiver implements [transport.Orderer]. It stands by while another has the queue.
func (t *Transport) OpenOrderedReceiver(ctx context.Context, queue string, prefetch int) (transport.Receiver, error) {
	conn, err := t.connectForOrder(ctx, queue)
	if err != nil {
		return nil, err
	}
	r := t.newReceiver(conn, queue, max(prefetch, orderedPrefetch), t.newLock(queue))
	r.running.Go(func() {
		if err := r.takeOver(); err != nil {
			r.fail(queueError(queue, err))
		}
	})
	return orderedReceiver{r}, nil
}

func (r *receiver) takeOver() error {
	if err := r.lock.acquire(r.intake); err != nil {
		return err
	}
	context.AfterFunc(r.lock.held, func() { r.fail(context.Cause(r.lock.held)) })
	consumers, err := r.t.readableConsumersOf(r.intake, r.conn, r.queue)
	if err != nil {
		return err
	}
	r.add(consumers)
	r.maintain()
	return nil
}

// rewind waits until nobody else pulls, such as an instance that keeps no order
// yet, and then has the consumer deliver all that is unacknowledged, from the start.
func (r *receiver) rewind(s *source) error {
	for {
		info, err := consumerInfo(r.intake, r.conn, s.consumer)
		if err != nil {
			return unavailableIfMissing(s.consumer, err)
		}
		if info.NumWaiting == 0 {
			s.order = &order{seenUpTo: info.Delivered.Stream}
			break
		}
		if err := pause.For(r.intake, 250*time.Millisecond); err != nil {
			return err
		}
	}
	err := r.conn.API(r.intake, "CONSUMER.RESET."+s.path(), nil, nil)
	if errors.Is(err, natsconf.ErrNoJetStream) { // the consumer itself answers this call
		return fmt.Errorf("%w: %v has gone, or has no leader", transport.ErrUnavailable, s.consumer)
	}
	return err
}

// admitInOrder reports whether a delivery is the next message. It needs the mutex.
func (r *receiver) admitInOrder(s *source, d *transport.Delivery, meta *nats.MsgMetadata) bool {
	o, seq := s.order, meta.Sequence.Stream
	o.deliveries++
	inTurn := meta.Sequence.Consumer == o.deliveries
	switch {
	case inTurn && s.held[seq] != nil: // its renewal came late, and it is still in hand
		return false
	case !inTurn || seq <= o.lastSeq:
		r.fail(fmt.Errorf("%w: a delivery from %v went missing or to another client, so the receiver starts again", transport.ErrUnavailable, s.consumer))
		return false
	}
	o.lastSeq = seq
	d.Lost = r.lock.held.Done()
	if seq <= o.seenUpTo {
		d.Redelivered = true
		d.Deliveries = 0
	}
	return true
}
