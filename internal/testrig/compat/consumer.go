package main

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/inbox"
)

// brokerDelay is long enough to be spent at the broker, not in the endpoint.
const brokerDelay = 1100 * time.Millisecond

// Delivery is what a handler saw.
type Delivery struct {
	Queue, ID    string
	Name, Digest string // of the parcel
	Header       string
	Attempt      int
	Failed       bool
	SentID       string // of the message that the handler sent
	// PassedInbox marks a second record, made once the inbox has let the handler
	// commit, or has skipped it.
	PassedInbox bool
}

// consumer runs a site's endpoints and its outbox's relay.
type consumer struct {
	mended   bool
	stop     context.CancelFunc
	stopping <-chan struct{}
	ended    chan error

	mu         sync.Mutex
	deliveries []Delivery
}

// Start starts the site's consumer.
func (n *Node) Start(r Request, _ *Reply) error {
	ctx, stop := context.WithCancel(context.Background())
	c := &consumer{mended: r.Mended, stop: stop, stopping: ctx.Done(), ended: make(chan error, 1)}
	go func() { c.ended <- r.withApp(func(_ context.Context, a app) error { return c.run(ctx, a) }) }()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.consumers[r.Dir] = c
	return nil
}

// Deliveries gives those of the site's latest consumer, and fails if that has ended.
func (n *Node) Deliveries(r Request, reply *Reply) error {
	c := n.consumer(r.Site)
	select {
	case err := <-c.ended:
		c.ended <- err
		return errors.Join(errors.New("the consumer has ended"), err)
	default:
		reply.Deliveries = c.seen()
		return nil
	}
}

// Stop shuts the site's consumer down, and gives all of its deliveries.
func (n *Node) Stop(r Request, reply *Reply) error {
	c := n.consumer(r.Site)
	c.stop()
	err := <-c.ended
	c.ended <- err
	reply.Deliveries = c.seen()
	return err
}

func (n *Node) consumer(s Site) *consumer {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.consumers[s.Dir]
}

func (c *consumer) seen() []Delivery {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.deliveries)
}

func (c *consumer) record(d Delivery) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deliveries = append(c.deliveries, d)
}

func (c *consumer) run(ctx context.Context, a app) error {
	endpoints, err := c.endpoints(context.WithoutCancel(ctx), a)
	if err != nil {
		return err
	}
	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error { return a.outbox.Relay(ctx) })
	for _, endpoint := range endpoints {
		running.Go(func() error { return endpoint.Run(ctx) })
	}
	return running.Wait()
}

func (c *consumer) endpoints(ctx context.Context, a app) (endpoints []*bus.Endpoint, err error) {
	in, err := inbox.New(ctx, a.bus, a.db, inbox.SQLite, inbox.Config{Outbox: a.outbox})
	if err != nil {
		return nil, err
	}
	subscriber := bus.EndpointConfig{
		Topics:      []string{a.name(news)},
		Backoff:     []time.Duration{brokerDelay, brokerDelay},
		Concurrency: 32, // more than the retries that wait in handle

		MaxUnavailable: a.MaxUnavailable,
	}
	for queue, config := range map[string]bus.EndpointConfig{
		orders:  subscriber,
		audit:   subscriber,
		billing: {Middleware: []bus.HandleMiddleware{c.recordInbox, in.Middleware}},
	} {
		endpoint := a.bus.Endpoint(a.name(queue), config)
		bus.Handle(endpoint, func(ctx context.Context, m *bus.Message[Parcel]) error { return c.handle(ctx, a, queue, m) })
		endpoints = append(endpoints, endpoint)
	}
	return endpoints, nil
}

func (c *consumer) recordInbox(next bus.HandleFunc) bus.HandleFunc {
	return func(ctx context.Context, m *bus.Incoming) error {
		err := next(ctx, m)
		if err == nil {
			c.record(Delivery{Queue: billing, ID: m.ID, PassedInbox: true})
		}
		return err
	}
}

var errPlanned = errors.New("a planned failure")

func (c *consumer) handle(ctx context.Context, a app, queue string, m *bus.Message[Parcel]) (err error) {
	d := Delivery{Queue: queue, ID: m.ID, Name: m.Body.Name, Header: m.Headers[header], Attempt: m.Attempt}
	d.Digest, err = m.Body.digest(ctx)
	if err != nil {
		return err
	}
	if queue == billing {
		if _, err := inbox.Tx(ctx).ExecContext(ctx, "INSERT INTO invoices VALUES (?)", m.ID); err != nil {
			return err
		}
	}
	if queue == orders && m.Body.Fate == retried {
		d.SentID, err = a.bus.Send(ctx, a.name(audit), newParcel("receipt", property, succeeds))
		if err != nil {
			return err
		}
	}
	d.Failed = !c.mended && m.Body.Fate != succeeds
	c.record(d)
	switch {
	case !d.Failed:
		return nil
	case m.Body.Fate == dies:
		return bus.Permanent(errPlanned)
	case m.Attempt > 1:
		<-c.stopping // which leaves a retry to the next consumer, however slow the machine is
	}
	return errPlanned
}
