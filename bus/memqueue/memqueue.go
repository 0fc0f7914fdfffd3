// Package memqueue is a broker in the process's memory, for tests and for work
// that need not outlive the process. It starts no goroutine and never polls, so
// it runs under testing/synctest.
//
// Importing it registers mem://, a fresh broker, and mem://NAME, a broker that
// everything in the process shares by that name.
package memqueue

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/urls"
)

// Config imitates another broker's limits. A value of zero or less is the default.
type Config struct {
	// MaxMessageSize limits a message with its headers. The default is 1 MiB.
	MaxMessageSize int
	// Lease is how long a delivery lasts unless it is extended. By default it
	// lasts as long as its receiver.
	Lease time.Duration
	// MaxDelay is the longest delay of one send. The default is a year.
	MaxDelay time.Duration
}

// Transport is a connection to a broker in memory.
type Transport struct {
	config    Config
	broker    *broker
	receivers map[*receiver]struct{} // nil once closed; guarded by the broker
}

var errClosed = errors.New("the in-memory transport or receiver is closed")

// New returns a connection to a fresh broker.
func New(config Config) *Transport { return newBroker(nextName()).connect(config) }

func (b *broker) connect(config Config) *Transport {
	config.MaxMessageSize = cmp.Or(max(config.MaxMessageSize, 0), 1<<20)
	config.Lease = max(config.Lease, 0)
	config.MaxDelay = cmp.Or(max(config.MaxDelay, 0), 365*24*time.Hour)
	return &Transport{config: config, broker: b, receivers: map[*receiver]struct{}{}}
}

var named sync.Map // name → *broker

func init() { transport.Register("mem", open) }

func open(_ context.Context, u *url.URL) (transport.Transport, error) {
	params := urls.ParamsOf(u)
	config := Config{
		MaxMessageSize: params.Bytes("max_message_size", 0),
		Lease:          params.Duration("lease", 0),
		MaxDelay:       params.Duration("max_delay", 0),
	}
	if err := params.Err(); err != nil {
		return nil, err
	}
	name := u.Host + u.Path
	if name == "" {
		return New(config), nil
	}
	shared, _ := named.LoadOrStore(name, newBroker(name))
	return shared.(*broker).connect(config), nil
}

// Caps implements [transport.Transport].
func (t *Transport) Caps() transport.Caps {
	return transport.Caps{
		System: "memory", Topics: true, InArrivalOrder: true, MaxBatch: 256, Concurrency: 1, MaxDelay: t.config.MaxDelay, Lease: t.config.Lease,
	}
}

// Route takes any name that is not empty.
func (t *Transport) Route(to transport.Address) (transport.Route, error) {
	if to.Name == "" {
		return transport.Route{}, errors.New("a queue or topic needs a name")
	}
	return transport.Route{Name: to.Name, Limit: t.config.MaxMessageSize}, nil
}

// Size counts a message as its frame would.
func (t *Transport) Size(_ transport.Address, e *transport.Envelope) int {
	return transport.FrameSize(e)
}

// locked runs f with the broker to itself.
func (t *Transport) locked(ctx context.Context, f func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	if t.receivers == nil {
		return errClosed
	}
	return f()
}

// Ping implements [transport.Pinger].
func (t *Transport) Ping(ctx context.Context) error {
	return t.locked(ctx, func() error { return nil })
}

// Declare implements [transport.Transport].
func (t *Transport) Declare(ctx context.Context, queue string, topics []string) error {
	for _, name := range append([]string{queue}, topics...) {
		if _, err := t.Route(transport.Address{Name: name}); err != nil {
			return err
		}
	}
	return t.locked(ctx, func() error {
		t.broker.declare(queue, topics)
		return nil
	})
}

// Remove implements [transport.Remover].
func (t *Transport) Remove(ctx context.Context, queue string) error {
	return t.locked(ctx, func() error {
		t.broker.remove(queue)
		return nil
	})
}

// Unsubscribe implements [transport.Unsubscriber].
func (t *Transport) Unsubscribe(ctx context.Context, queue, topic string) error {
	return t.locked(ctx, func() error {
		t.broker.unsubscribe(t.broker.queues[queue], topic)
		return nil
	})
}

// Subscribers implements [transport.SubscriberLister].
func (t *Transport) Subscribers(ctx context.Context, topic string) (queues []string, err error) {
	err = t.locked(ctx, func() error {
		for name, q := range t.broker.queues {
			if _, subscribed := t.broker.topics[topic][q]; subscribed {
				queues = append(queues, name)
			}
		}
		return nil
	})
	return queues, err
}

// Send implements [transport.Transport].
func (t *Transport) Send(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	accepted := make([]transport.Outgoing, 0, len(msgs))
	for i, m := range msgs {
		switch {
		case t.Size(to, &m.Envelope) > t.config.MaxMessageSize:
			errs[i] = &transport.TooLargeError{Limit: t.config.MaxMessageSize}
		case m.Delay > t.config.MaxDelay:
			errs[i] = fmt.Errorf("the delay of %v is over the limit of %v", m.Delay, t.config.MaxDelay)
		default:
			m.Envelope = clone(m.Envelope)
			accepted = append(accepted, m)
		}
	}
	if err := t.locked(ctx, func() error { return t.broker.send(to, accepted) }); err != nil {
		transport.FailAll(errs, err)
	}
}

func clone(e transport.Envelope) transport.Envelope {
	e.Headers = maps.Clone(e.Headers)
	e.Body = bytes.Clone(e.Body)
	return e
}

// Ready implements [transport.Transport].
func (t *Transport) Ready(ctx context.Context, queue string) (n int, err error) {
	err = t.locked(ctx, func() error {
		q, err := t.broker.queue(queue)
		if err == nil {
			q.promote(time.Now())
			n = q.countReady()
		}
		return err
	})
	return n, err
}

// OpenReceiver implements [transport.Transport].
func (t *Transport) OpenReceiver(ctx context.Context, queue string, _ int) (transport.Receiver, error) {
	return t.openReceiver(ctx, queue, false)
}

func (t *Transport) openReceiver(ctx context.Context, queue string, ordered bool) (transport.Receiver, error) {
	r := &receiver{transport: t, ordered: ordered, wake: make(chan struct{}, 1), held: map[*message]struct{}{}}
	err := t.locked(ctx, func() (err error) {
		r.queue, err = t.broker.queue(queue)
		if err == nil {
			r.queue.receivers[r] = struct{}{}
			t.receivers[r] = struct{}{}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return r, nil
}

// Close closes this connection and its receivers. A named broker keeps its
// messages for other connections.
func (t *Transport) Close() error {
	t.broker.mu.Lock()
	defer t.broker.mu.Unlock()
	for r := range t.receivers {
		r.stop(errClosed)
	}
	t.receivers = nil
	return nil
}
