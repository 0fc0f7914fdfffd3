//go:build unix

package chaos

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/internal/pause"
)

// A short retry waits in the endpoint, and a longer one at the broker.
const (
	retryInEndpoint = 100 * time.Millisecond
	retryAtBroker   = 1200 * time.Millisecond
)

const (
	maxAttempts = 4 // one more than the endpoints have retries
	lingerTime  = 2 * time.Second
)

type sumKey struct{}

var (
	errPlanned = errors.New("a planned failure")
	errFinal   = fmt.Errorf("%w, for good", errPlanned)
)

func consume(ctx context.Context, s settings, log journal, newQueues <-chan string) error {
	b, err := bus.Open(context.Background(), s.busConfig()) // it may be told to stop already
	if err != nil {
		return err
	}
	// One digest spans a batch, so it also shows a missing or misplaced part.
	witness := func(next bus.HandleFunc) bus.HandleFunc {
		return func(ctx context.Context, m *bus.Incoming) error {
			sum := xxh3.New()
			err := next(context.WithValue(ctx, sumKey{}, sum), m)
			r := record{fact: handled, id: m.ID, endpoint: m.Queue, attempt: m.Attempt, digest: sum.Sum64()}
			if errors.Is(err, errPlanned) {
				r.fact = failed
			} else if err != nil {
				return err // an outage stopped it, which must cost no attempt
			}
			log.write(r)
			return err
		}
	}
	handle := func(ctx context.Context, m *bus.Message[parcel]) error {
		err := m.Body.hashReceived(ctx, ctx.Value(sumKey{}).(*xxh3.Hasher), m.ID)
		if err == nil && !strings.Contains(m.ID, "/") { // no part of a batch
			err = work(ctx, b, s.Seed, jobOf(m.ID), log)
		}
		switch fate := m.Body.Fate; {
		case err != nil || s.Mended:
			return err
		case fate == failsPermanently:
			return bus.Permanent(errFinal)
		case fate == failsAlways, fate == failsOnce && m.Attempt == 1:
			return errPlanned
		}
		return nil
	}
	running, ctx := errgroup.WithContext(ctx)
	serve := func(queue string, firstRetry time.Duration, topics ...string) {
		config := bus.EndpointConfig{
			Topics: topics, Middleware: []bus.HandleMiddleware{witness},
			Backoff: []time.Duration{firstRetry, retryAtBroker, retryAtBroker},
			Breaker: bus.BreakerConfig{CoolDown: time.Second},
		}
		if queue == ledgerQueue {
			config.Ordered = true
			config.Middleware = append(config.Middleware, witnessOrder(log))
		}
		ep := b.Endpoint(queue, config)
		bus.Handle(ep, handle)
		running.Go(func() error { return ep.Run(ctx) })
	}
	for _, queue := range endpoints {
		serve(queue, retryInEndpoint, topic)
	}
	serve(packedQueue, retryInEndpoint)
	serve(ledgerQueue, retryInEndpoint)
	for _, queue := range s.NewQueues {
		serve(queue, retryAtBroker)
	}
	for ctx.Err() == nil {
		select {
		case queue := <-newQueues:
			serve(queue, retryAtBroker)
		case <-ctx.Done():
		}
	}
	err = running.Wait()
	_ = b.Close() // it reports retries that it gave up on, whose originals are still queued
	return err
}

// work is what a message's plan asks of its handler, besides reading it.
func work(ctx context.Context, b *bus.Bus, seed uint64, j job, log journal) error {
	switch p := planOf(seed, j.number); {
	case p.lingers:
		log.write(record{fact: begun, id: j.id()})
		return pause.For(ctx, lingerTime)
	case p.forwards:
		next := job{number: forwarded.number(j.number), version: j.version}
		sendWithNoWait(ctx, b, planOf(seed, next.number), next, log)
		log.write(record{fact: promised, id: next.id()})
	}
	return nil
}
