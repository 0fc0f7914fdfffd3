//go:build unix

package chaos

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/pause"
)

type role string

const (
	producer role = "producer"
	consumer role = "consumer"
	sweeper  role = "janitor"
)

// settingsVariable makes the test binary play a role instead of running tests.
const settingsVariable = "CLAIMBUS_CHAOS_CLIENT"

// settings are what a client process is started with.
type settings struct {
	Role                   role
	TransportURL, StoreURL string
	Journal                string
	Seed                   uint64
	Mended                 bool          // handlers no longer fail
	MeasureEvery           time.Duration // for a soak
	Lose, Alter            string        // IDs to sabotage, to test the checker
}

func TestMain(m *testing.M) {
	text := os.Getenv(settingsVariable)
	if text == "" {
		os.Exit(m.Run())
	}
	if err := play(text); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// play runs a client until its standard input ends, as it also does if the test dies.
func play(text string) error {
	var s settings
	if err := json.Unmarshal([]byte(text), &s); err != nil {
		return err
	}
	file, err := os.OpenFile(s.Journal, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	log := journal{file}
	if s.MeasureEvery > 0 {
		go measure(log, s.MeasureEvery)
	}
	if s.Role == producer {
		return produce(s, log)
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	if s.Role == consumer {
		return consume(ctx, s, log)
	}
	return sweep(ctx, s, log)
}

func (s settings) busConfig() bus.Config {
	return bus.Config{TransportURL: s.TransportURL, StoreURL: s.StoreURL, MaxMessageSize: 64 << 10, Retention: time.Hour}
}

const jobFormat = "%d %d %t\n"

func produce(s settings, log journal) error {
	config := s.busConfig()
	if s.Lose != "" {
		config.SendMiddleware = []bus.SendMiddleware{s.sabotage}
	}
	b, err := bus.Open(context.Background(), config)
	if err != nil {
		return err
	}
	var sends sync.WaitGroup
	for jobs := bufio.NewReader(os.Stdin); ; {
		var j job
		if _, err := fmt.Fscanf(jobs, jobFormat, &j.number, &j.version, &j.again); err != nil {
			sends.Wait()
			return b.Close()
		}
		sends.Go(func() { send(b, planOf(s.Seed, j.number), j, log) })
	}
}

func send(b *bus.Bus, p plan, j job, log journal) {
	id := j.id()
	parts, digest := p.parcels(id)
	ctx := context.Background()
	if p.haste > 0 && !j.again {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.haste)
		defer cancel()
	}
	options := []bus.SendOption{bus.WithID(id), bus.WithDelay(p.delay)}

	log.write(record{fact: sending, id: id, digest: digest})
	var err error
	switch p.kind {
	case command:
		_, err = b.Send(ctx, orders, parts[0], options...)
	case event:
		_, err = b.Publish(ctx, topic, parts[0], options...)
	case batch:
		_, err = b.SendBatch(ctx, orders, parts, options...)
	}
	switch {
	case err == nil:
		log.write(record{fact: accepted, id: id})
	case errors.Is(err, bus.ErrOutcomeUnknown):
		log.write(record{fact: unknown, id: id, note: err.Error()})
	default:
		if !errors.Is(err, bus.ErrUnavailable) && (ctx.Err() == nil || !errors.Is(err, ctx.Err())) {
			log.write(record{fact: strange, id: id, note: err.Error()})
		}
		log.write(record{fact: notSent, id: id, note: err.Error()})
	}
}

type sumKey struct{}

var errPlanned = errors.New("a planned failure")

func consume(ctx context.Context, s settings, log journal) error {
	b, err := bus.Open(ctx, s.busConfig())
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
				return err // it could not read a Blob, which must cost no attempt
			}
			log.write(r)
			return err
		}
	}
	handle := func(ctx context.Context, m *bus.Message[parcel]) error {
		err := m.Body.hashReceived(ctx, ctx.Value(sumKey{}).(*xxh3.Hasher), m.ID)
		switch fate := m.Body.Fate; {
		case err != nil || s.Mended:
			return err
		case fate == failsPermanently:
			return bus.Permanent(errPlanned)
		case fate == failsAlways, fate == failsOnce && m.Attempt == 1:
			return errPlanned
		}
		return nil
	}
	running, ctx := errgroup.WithContext(ctx)
	for _, queue := range endpoints {
		ep := b.Endpoint(queue, bus.EndpointConfig{
			Topics: []string{topic}, Middleware: []bus.HandleMiddleware{witness},
			// One retry waits in the endpoint, and two at the broker.
			Backoff: []time.Duration{100 * time.Millisecond, 1200 * time.Millisecond, 1200 * time.Millisecond},
			Breaker: bus.BreakerConfig{CoolDown: time.Second},
		})
		bus.Handle(ep, handle)
		running.Go(func() error { return ep.Run(ctx) })
	}
	err = running.Wait()
	_ = b.Close() // it reports retries that it gave up on, whose originals are still queued
	return err
}

// sweep runs a janitor whose clock is so far ahead that every blob is past its
// retention. Only the endpoints' marks keep them.
func sweep(ctx context.Context, s settings, log journal) error {
	store, err := blobstore.Open(ctx, s.StoreURL)
	if err != nil {
		return err
	}
	defer store.Close()
	for {
		started := time.Now()
		report, err := janitor.Sweep(ctx, store, janitor.Config{Now: started.Add(4 * time.Hour)})
		if err == nil {
			log.write(record{fact: swept, note: fmt.Sprint(report.Held.Count)})
		} else if ctx.Err() == nil && !errors.Is(err, blobstore.ErrUnavailable) {
			log.write(record{fact: strange, note: err.Error()})
		}
		if pause.For(ctx, min(time.Second+30*time.Since(started), 30*time.Second)) != nil {
			return nil
		}
	}
}

// sabotage breaks the bus's promises for two messages, behind the producer's back.
func (s settings) sabotage(next bus.SendFunc) bus.SendFunc {
	return func(ctx context.Context, m *bus.Outgoing) error {
		switch m.ID {
		case s.Lose:
			return nil
		case s.Alter:
			m.Body.(parcel).Bytes[0] ^= 1
		}
		return next(ctx, m)
	}
}
