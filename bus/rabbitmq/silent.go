package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

// A quorum queue with no leader is silent: it exists and looks empty, but a
// publish, get or consume hangs for over a minute. That lasts for ever if its
// broker crashed before saving it. A silent queue is never deleted here, since
// one that only lacks its other nodes still has its messages.

const (
	// slowAnswer is how long a call waits before its queue is probed.
	slowAnswer = 3 * time.Second
	// probeTimeout is how long that queue may leave the probe unanswered, and
	// readyTimeout is the same for a queue that has given no cause for doubt.
	probeTimeout = 5 * time.Second
	readyTimeout = 15 * time.Second
	// probeInterval is the least time between the probes of a silent queue.
	probeInterval = 5 * time.Second
	// A user who may not probe a queue gives up on a call after blindPatience,
	// and tries the queue again after blindAvoidance.
	blindPatience  = 15 * time.Second
	blindAvoidance = 5 * time.Minute

	silenceFix = "start any RabbitMQ node that is down; if none is, the queue did not survive a crash: delete it, and declare it again if declaring is turned off"
)

var errSilent = errors.New("RabbitMQ has the queue, but it does not answer")

func silentError(queue string) error {
	return fmt.Errorf("%w: queue %q: %w; %s", transport.ErrUnavailable, queue, errSilent, silenceFix)
}

// Ready implements [transport.Transport].
func (t *Transport) Ready(ctx context.Context, queue string) (int, error) {
	if err := checkNames(queue); err != nil {
		return 0, err
	}
	return t.count(ctx, queue, readyTimeout)
}

// probe returns nil if the queue answers.
func (t *Transport) probe(ctx context.Context, queue string) error {
	_, err := t.count(ctx, queue, probeTimeout)
	return err
}

func (t *Transport) count(ctx context.Context, queue string, patience time.Duration) (int, error) {
	var q amqp.Queue
	err := t.control(ctx, func(ch *amqp.Channel) (err error) {
		q, err = lookUp(ch, queue)
		return err
	})
	switch {
	case errors.Is(err, transport.ErrDenied): // some versions let a reader get, and not look
	case err != nil:
		return 0, err
	case q.Messages > 0 || q.Consumers > 0:
		return q.Messages, nil
	}
	ordered, err := t.hasLockQueue(ctx, queue)
	if err != nil {
		return 0, err
	}
	if ordered {
		return t.countByAsking(ctx, queue, patience, countUnderLock)
	}
	return t.countByAsking(ctx, queue, patience, countByGetting)
}

// counter counts ready messages with a call that only a working queue answers.
type counter func(ch *amqp.Channel, queue string) (int, error)

func countByGetting(ch *amqp.Channel, queue string) (int, error) {
	d, found, err := ch.Get(queue, false)
	if !found {
		return 0, err
	}
	return 1 + int(d.MessageCount), d.Nack(false, true)
}

// countByAsking tells an empty queue from a silent one. It has a connection of
// its own, because the broker closes that when a get fails.
func (t *Transport) countByAsking(ctx context.Context, queue string, patience time.Duration, count counter) (int, error) {
	c, err := t.probing.Get(ctx)
	if err != nil {
		return 0, err
	}
	asking, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var ready int
	err = c.withChannel(asking, func(ch *amqp.Channel) (err error) {
		ready, err = count(ch, queue)
		return err
	})
	if err == nil {
		return ready, nil
	}
	if asking.Err() == nil {
		return 0, err
	}
	if err := c.roundTrip(ctx); err != nil {
		return 0, err // the whole broker is silent
	}
	return 0, silentError(queue)
}

// watch runs a call that needs an answer from the queue. If the queue is known
// to be silent, or turns out to be, it skips or cancels the call and fails.
func (t *Transport) watch(ctx context.Context, queue string, call func(context.Context)) error {
	if err := t.silent.check(queue); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		for began := time.Now(); pause.For(ctx, slowAnswer) == nil; {
			err := t.probe(ctx, queue)
			overdue := errors.Is(err, transport.ErrDenied) && time.Since(began) > blindPatience
			if errors.Is(err, errSilent) || (overdue && t.pingBroker(ctx) == nil) {
				cancel(errSilent)
			}
		}
	}()
	call(ctx)
	if errors.Is(context.Cause(ctx), errSilent) {
		return t.silent.add(queue)
	}
	return nil
}

// silentQueues are those that were found silent, until they answer or go.
type silentQueues struct {
	probe func(ctx context.Context, queue string) error

	mu     sync.Mutex
	queues map[string]*silence
}

type silence struct {
	since, probed time.Time
	probing       bool
}

// add returns the queue's error.
func (s *silentQueues) add(queue string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.queues[queue] == nil {
		s.queues[queue] = &silence{since: time.Now(), probed: time.Now()}
	}
	return silentError(queue)
}

// check fails for a silent queue, and then starts a new probe if one is due.
func (s *silentQueues) check(queue string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.queues[queue]
	if q == nil {
		return nil
	}
	if !q.probing && time.Since(q.probed) > probeInterval {
		q.probing = true
		go s.probeAgain(queue, q)
	}
	return silentError(queue)
}

// checkAll gives the errors of delay queues apart, since sends go round those.
func (s *silentQueues) checkAll() (ofDelayQueues, ofOthers error) {
	s.mu.Lock()
	queues := slices.Sorted(maps.Keys(s.queues))
	s.mu.Unlock()
	for _, queue := range queues {
		if isHelperQueue(queue) {
			ofDelayQueues = errors.Join(ofDelayQueues, s.check(queue))
		} else {
			ofOthers = errors.Join(ofOthers, s.check(queue))
		}
	}
	return ofDelayQueues, ofOthers
}

func (s *silentQueues) probeAgain(queue string, q *silence) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	err := s.probe(ctx, queue)
	s.mu.Lock()
	defer s.mu.Unlock()
	q.probing = false
	q.probed = time.Now()
	avoidedEnough := errors.Is(err, transport.ErrDenied) && time.Since(q.since) > blindAvoidance
	if err == nil || errors.Is(err, transport.ErrNoRoute) || avoidedEnough {
		delete(s.queues, queue)
	}
}
