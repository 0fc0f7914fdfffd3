// Package consume takes messages from a queue and hands them to workers. It does
// not look inside them.
//
// [Run] opens one receiver after another, through outages. Each receiver's life
// is a session, which fetches as far ahead as its window allows, gives each
// delivery a [Lease] and a [Job], renews the leases, and settles them in batches.
// A [Pack] is one delivery that becomes several leases; see packs.go.
// The workers outlast the sessions. Shutdown goes in stages: waiting leases are
// released, running jobs get some time, and then they are cancelled and released.
//
// These must stay true:
//
//   - Each lease is settled once, through its own receiver, and then its job's Done is called.
//   - No delivery is in two calls to the broker at once.
//   - In an ordered session, a job starts only after all ahead of it in its group were acknowledged.
package consume

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/claimbus/claimbus/bus/internal/outage"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

// ErrShutdown is the cause of a handler's cancellation at shutdown.
var ErrShutdown = errors.New("the endpoint is shutting down")

const (
	firstPause   = 50 * time.Millisecond
	longestPause = 5 * time.Second
	openTimeout  = time.Minute
	provenAfter  = time.Second
	// Each stage after ShutdownTimeout gets this long: cancelled handlers to
	// return, and then the last settlements to reach the broker.
	stageTimeout = 2 * time.Second
)

// Job is the work on one delivery.
type Job interface {
	// Urgent jobs go ahead of the others, and past the rate limit.
	Urgent() bool
	// Run settles the lease, before it returns or later.
	Run()
	// Postpone is called in place of Run, to send the message round for later.
	Postpone(by time.Duration)
	// Done is called once the lease is over, whether or not the job ran.
	Done()
}

// Config is what a Runner works with.
type Config struct {
	Transport       transport.Transport
	Queue           string
	Concurrency     int
	MaxPrefetch     int
	Ordered         bool          // the transport's receivers keep groups in order, and so must the workers
	OnlyNested      bool          // no job runs but those of requests from handlers
	Rate            *rate.Limiter // nil for none
	ShutdownTimeout time.Duration
	Logger          *slog.Logger
	Switch          *Switch
	// Declare runs before the first receiver opens, and if the queue goes missing.
	Declare func(context.Context) error
	// NoDeclare says that Declare creates nothing, so a queue that is missing at
	// the start is a mistake in the set-up.
	NoDeclare bool
	// Admit makes the job for a delivery. It must not block.
	Admit func(*Lease) Job
	// Report is told why receiving fails, and nil when it works.
	Report func(error)
}

type runner struct {
	Config
	caps          transport.Caps
	work          context.Context // of handlers: outlives Run's by ShutdownTimeout
	settling      context.Context // outlives work
	fresh, urgent chan *Lease
	nesting       *nesting
	sessions      sync.WaitGroup
	mu            sync.Mutex
	live          map[*session]bool
}

// Run consumes until ctx ends. It fails only if it finds the queue missing,
// forbidden or invalid at its start; after that it outlasts anything.
func Run(ctx context.Context, config Config) error {
	r := &runner{
		Config: config, caps: config.Transport.Caps(), live: map[*session]bool{}, nesting: newNesting(),
		fresh: make(chan *Lease, config.MaxPrefetch), urgent: make(chan *Lease, config.MaxPrefetch),
	}
	var stopWork context.CancelCauseFunc
	var stopSettling context.CancelFunc
	r.work, stopWork = context.WithCancelCause(context.WithoutCancel(ctx))
	r.settling, stopSettling = context.WithCancel(context.WithoutCancel(ctx))
	defer stopWork(ErrShutdown)
	defer stopSettling()

	fetching, stopFetching := context.WithCancel(ctx)
	defer stopFetching()
	paced, urgent := r.fresh, r.urgent
	if r.OnlyNested {
		paced = nil
		urgent = nil
	} else if r.Rate != nil {
		paced = make(chan *Lease)
		go r.pace(fetching, paced)
	}
	for range r.Concurrency {
		go r.serve(fetching, paced, urgent) // not waited for: a handler may never return
	}
	err := r.fetch(fetching)
	stopFetching()

	drained := make(chan struct{})
	go func() {
		r.sessions.Wait()
		close(drained)
	}()
	for _, stage := range []struct {
		after time.Duration
		then  func()
	}{
		{r.ShutdownTimeout, func() { stopWork(ErrShutdown) }},
		{stageTimeout, r.releaseAll},
		{stageTimeout, stopSettling},
	} {
		timer := time.NewTimer(stage.after)
		select {
		case <-drained:
		case <-timer.C:
			stage.then()
		}
		timer.Stop()
	}
	<-drained
	return err
}

// fetch opens one receiver after another.
func (r *runner) fetch(ctx context.Context) error {
	pauses := pause.Backoff(firstPause, longestPause)
	began, declared, worked := time.Now(), false, false
	for {
		on, release, err := r.Switch.whileOn(ctx)
		if err != nil {
			return nil
		}
		receiver, err := r.open(on, &declared)
		if err == nil {
			s := r.newSession(on, receiver)
			opened := time.Now()
			// A receiver that opens with no I/O proves nothing until it has run a while.
			proven := time.AfterFunc(provenAfter, func() { r.Report(nil) })
			if !worked {
				r.Report(nil)
			}
			var received bool
			received, err = s.receive()
			proven.Stop()
			r.sessions.Go(s.drain)
			lasted := time.Since(opened) > longestPause
			if received || lasted {
				pauses.Reset()
			}
			// A refusal may be slow to come, so time alone proves nothing against one.
			refused := errors.Is(err, transport.ErrNoRoute) || errors.Is(err, transport.ErrDenied) || errors.Is(err, errors.ErrUnsupported)
			worked = worked || received || lasted && !refused
		}
		stopped := on.Err() != nil
		release()
		if stopped {
			continue
		}
		missing := errors.Is(err, transport.ErrNoRoute)
		recoverable := outage.Transient(err) || errors.Is(err, transport.ErrLeaseLost) || missing && !r.NoDeclare
		if !recoverable && !worked && time.Since(began) < openTimeout { // a mistake in the set-up
			return err
		}
		declared = declared && !missing
		r.Report(err)
		_ = pause.For(ctx, pauses.NextBackOff())
	}
}

func (r *runner) open(ctx context.Context, declared *bool) (transport.Receiver, error) {
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	if !*declared {
		if err := r.Declare(ctx); err != nil {
			return nil, err
		}
		*declared = true
	}
	if r.Ordered { // an exclusive receiver's prefetch cannot change
		return r.Transport.OpenReceiver(ctx, r.Queue, r.MaxPrefetch)
	}
	return r.Transport.OpenReceiver(ctx, r.Queue, r.leastWindow())
}

// pace passes on fresh deliveries at the endpoint's rate.
func (r *runner) pace(ctx context.Context, paced chan<- *Lease) {
	for {
		select {
		case l := <-r.fresh:
			if l.Context().Err() != nil {
				l.Release()
				continue
			}
			if pause.For(ctx, r.Rate.Reserve().Delay()) != nil {
				return
			}
			select {
			case paced <- l:
			case <-ctx.Done():
			}
		case <-ctx.Done():
			return
		}
	}
}

func (r *runner) serve(ctx context.Context, fresh, urgent <-chan *Lease) {
	defer func() {
		if ctx.Err() == nil { // a job ended the goroutine
			go r.serve(ctx, fresh, urgent)
		}
	}()
	for {
		var l *Lease
		select {
		case l = <-urgent:
		default:
			select {
			case l = <-urgent:
			case l = <-fresh:
			case l = <-r.nesting.toWorkers:
			case <-ctx.Done():
				return
			}
		}
		l.run()
	}
}

func (r *runner) releaseAll() {
	r.eachSession(func(s *session) {
		for l := range s.leases {
			if !l.unpacking { // which follows its members
				s.finish(l, transport.Release)
			}
		}
	})
}

// eachSession calls f with the session's mu held.
func (r *runner) eachSession(f func(*session)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for s := range r.live {
		s.mu.Lock()
		f(s)
		s.mu.Unlock()
	}
}
