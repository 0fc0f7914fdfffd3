package replies

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/claimbus/claimbus/bus/internal/consume"
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

const (
	// queueLife is how long a queue outlives its process, and so the longest
	// outage that a request is sure to survive.
	queueLife  = 10 * time.Minute
	renewEvery = time.Minute

	callTimeout   = time.Minute
	removeTimeout = 2 * time.Second
	// repeatGrace is how long an earlier run's reply gets to leave an outbox.
	repeatGrace = 15 * time.Second
	// workers only acknowledge. Their number fixes the prefetch at twice that.
	workers    = 32
	flushAfter = 100 * time.Millisecond
)

var errGone = fmt.Errorf("%w: the reply queue has gone, and the reply may have gone with it", transport.ErrOutcomeUnknown)

// queue is one reply queue, from its creation to its removal.
type queue struct {
	desk    *Desk
	host    transport.ReplyHost
	name    string
	life    context.Context
	end     context.CancelCauseFunc
	created chan struct{}

	mu       sync.Mutex
	calls    map[string]*Call // by token
	obstacle error            // why it has not been created yet
	batch    context.Context  // of acknowledgements; see nextFlush
	flush    context.CancelFunc
	batched  int
}

func (d *Desk) startQueue(host transport.ReplyHost) *queue {
	q := &queue{desk: d, host: host, name: transport.NewReplyQueue(), created: make(chan struct{}), calls: map[string]*Call{}}
	q.life, q.end = context.WithCancelCause(d.life)
	d.running.Go(q.run)
	return q
}

func (q *queue) run() {
	defer q.remove()
	if err := q.create(); err != nil {
		q.end(fmt.Errorf("creating the reply queue %s: %w", q.name, err))
		return
	}
	close(q.created)
	q.desk.sweeping.Do(func() { q.desk.running.Go(func() { q.desk.sweep(0, slog.LevelWarn) }) })
	var background sync.WaitGroup
	defer background.Wait()
	background.Go(q.renew)
	err := consume.Run(q.life, consume.Config{
		Transport: q.desk.transport, Queue: q.name, Concurrency: workers, MaxPrefetch: 2 * workers,
		ShutdownTimeout: removeTimeout, Logger: q.desk.logger, Switch: new(consume.Switch),
		Declare: func(context.Context) error { return nil },
		Admit:   q.admit,
		Report:  q.endIfGone,
	})
	q.end(fmt.Errorf("%w: receiving from the reply queue %s: %w", transport.ErrOutcomeUnknown, q.name, err))
}

// create waits out an outage.
func (q *queue) create() error {
	for pauses := pause.Backoff(50*time.Millisecond, 2*time.Second); ; {
		err := briefly(q.life, func(ctx context.Context) error { return q.host.CreateReplyQueue(ctx, q.name, queueLife) })
		if !transport.Temporary(err) && !errors.Is(err, context.DeadlineExceeded) {
			return err
		}
		q.mu.Lock()
		q.obstacle = err
		q.mu.Unlock()
		if err := pause.For(q.life, pauses.NextBackOff()); err != nil {
			return err
		}
	}
}

func (q *queue) awaitCreated(ctx context.Context) error {
	select {
	case <-q.created:
		return nil
	case <-q.life.Done():
		return context.Cause(q.life)
	case <-ctx.Done():
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	err := fmt.Errorf("%w: the reply queue is not ready: %w", transport.ErrUnavailable, ctx.Err())
	if q.obstacle != nil { // as text: no request was sent, whatever its outcome was
		err = fmt.Errorf("%w (%s)", err, q.obstacle.Error())
	}
	return err
}

func briefly(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return call(ctx)
}

func (q *queue) endIfGone(err error) {
	if errors.Is(err, transport.ErrNoRoute) {
		q.end(errGone)
	}
}

func (q *queue) renew() {
	failing := false
	for pause.For(q.life, renewEvery) == nil {
		err := briefly(q.life, func(ctx context.Context) error { return q.host.RenewReplyQueue(ctx, q.name, queueLife) })
		q.endIfGone(err)
		if err != nil && !failing && q.life.Err() == nil {
			q.desk.logger.Warn("claimbus: cannot renew the reply queue", "queue", q.name, "error", err)
		}
		failing = err != nil
	}
}

// remove tries once, since the queue lapses anyway.
func (q *queue) remove() {
	ctx, cancel := context.WithTimeout(context.Background(), removeTimeout)
	defer cancel()
	_ = q.host.RemoveReplyQueue(ctx, q.name)
}

// deliver gives a message to its call, if that still waits.
func (q *queue) deliver(d *transport.Delivery) {
	wire.Reframe(d)
	// Other software knows no token, and copies the correlation ID.
	token := d.Headers[wire.ReplyHeader]
	if token == "" || token == wire.NoToken {
		token = d.Headers[transport.CorrelationHeader]
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	c := q.calls[token]
	switch {
	case c == nil || c.Over.Err() != nil:
	case d.Headers[wire.NoReplyHeader] == wire.Repeated:
		c.result = cmp.Or(c.result, d)
		time.AfterFunc(repeatGrace, func() { c.end(nil) })
	default:
		c.result = d
		c.end(nil)
	}
}

// admit delivers at once, so that of two replies the first to arrive counts.
func (q *queue) admit(l *consume.Lease) consume.Job {
	q.deliver(l.Delivery)
	return delivered{q, l}
}

// delivered is the [consume.Job] for a message that needs only its acknowledgement.
type delivered struct {
	queue *queue
	lease *consume.Lease
}

// Run waits for the next flush. One call then acknowledges many replies, and does
// not compete with the caller's next request.
func (d delivered) Run() {
	select {
	case <-d.queue.nextFlush():
	case <-d.lease.Intake().Done():
	}
	d.lease.Ack()
}

func (d delivered) Postpone(time.Duration) { d.lease.Ack() }
func (delivered) Urgent() bool             { return false }
func (delivered) Done()                    {}

// nextFlush counts one more reply into the batch, and returns a channel that is
// closed once that is full or old.
func (q *queue) nextFlush() <-chan struct{} {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.batch == nil || q.batch.Err() != nil {
		q.batch, q.flush = context.WithTimeout(q.life, flushAfter)
		q.batched = 0
	}
	q.batched++
	if q.batched == workers/2 {
		q.flush()
	}
	return q.batch.Done()
}
