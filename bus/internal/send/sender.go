// Package send gets envelopes to the broker: in batches, through outages, and
// within whatever limit the broker turns out to have.
package send

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/databus/ledger"
)

// ErrClosed is the result of a send that the bus's closing cut short.
var ErrClosed = errors.New("the bus is closed")

// Class separates recovery from ordinary traffic: each has its own queues and
// its own memory budget, so that neither waits behind the other.
type Class int

// The classes.
const (
	Ordinary Class = iota
	Recovery
)

// Config is what a Sender works with.
type Config struct {
	Transport transport.Transport
	DataBus   *databus.DataBus
	Ledger    *ledger.Ledger
	Logger    *slog.Logger
	MaxSize   int      // lowers each route's limit
	Budget    int64    // bytes queued, per class
	Unmarked  []string // queues whose consumers write no marks
}

// Sender is safe for concurrent use.
type Sender struct {
	Config
	life    context.Context // ends when the bus closes; says whether it may declare
	caps    transport.Caps
	budgets [2]*semaphore.Weighted
	routes  sync.Map // transport.Address → *Route
	workers sync.WaitGroup
	trouble atomic.Pointer[error]
	copies  atomic.Uint64
	unheard atomic.Int64
	name    string // makes Outgoing.Copy unique among processes
}

// New returns a Sender that works until life ends.
func New(life context.Context, config Config) *Sender {
	return &Sender{
		Config: config, life: life, caps: config.Transport.Caps(), name: databus.NewID() + "-",
		budgets: [2]*semaphore.Weighted{semaphore.NewWeighted(config.Budget), semaphore.NewWeighted(config.Budget)},
	}
}

// Wait returns once nothing is being sent, which is soon after life ends.
func (s *Sender) Wait() { s.workers.Wait() }

// Unheard counts the events that reached no subscriber.
func (s *Sender) Unheard() int64 { return s.unheard.Load() }

// Trouble is why the last batch could not be sent, or nil if it was.
func (s *Sender) Trouble() error {
	if err := s.trouble.Load(); err != nil {
		return *err
	}
	return nil
}

func (s *Sender) setTrouble(err error) {
	if err == nil {
		if s.trouble.Load() != nil && s.trouble.Swap(nil) != nil {
			s.Logger.Info("claimbus: sending works again")
		}
	} else if s.trouble.Swap(&err) == nil {
		s.Logger.Warn("claimbus: sends are waiting for the broker", "error", err)
	}
}

// Route is a destination, with what has been learnt about it.
type Route struct {
	sender      *Sender
	Address     transport.Address
	Name        string // the same however the address is written
	Destination databus.Destination
	Foreign     bool
	limit       atomic.Int64
	size        func(*databus.Envelope) int
	lanes       [2]lane

	warnedUnheard atomic.Bool
}

// Route checks an address, and returns its route.
func (s *Sender) Route(to transport.Address) (*Route, error) {
	if known, ok := s.routes.Load(to); ok {
		return known.(*Route), nil
	}
	if to.Name == "" {
		return nil, errors.New("a queue or topic needs a name")
	}
	described, err := s.Transport.Route(to)
	if err != nil {
		return nil, err
	}
	r := &Route{sender: s, Address: to, Name: described.Name, Foreign: described.Foreign}
	if r.Destination = databus.Queue(r.Name); to.Topic {
		r.Destination = databus.Topic(r.Name)
	}
	r.limit.Store(int64(min(described.Limit, s.MaxSize)))
	r.size = func(e *databus.Envelope) int { return s.Transport.Size(to, (*transport.Envelope)(e)) }
	for class := range r.lanes {
		r.lanes[class].route = r
	}
	known, _ := s.routes.LoadOrStore(to, r)
	return known.(*Route), nil
}

// Limit is the largest envelope that the route takes.
func (r *Route) Limit() int { return int(r.limit.Load()) }

// Target is what a new message must fit. It leaves room for a retry's headers.
func (r *Route) Target(due time.Time) databus.Target {
	return databus.Target{Destination: r.Destination, Limit: max(r.Limit()-wire.RetryRoom, 1), Size: r.size, Due: due}
}

// Protect makes sure that the janitor spares the folder's blobs for a message
// that is about to be enqueued.
func (r *Route) Protect(ctx context.Context, folder databus.Folder, due time.Time) error {
	s := r.sender
	if folder.Destination == r.Destination && !r.Address.Topic && !slices.Contains(s.Unmarked, r.Name) {
		if err := s.Ledger.EnsureMark(ctx, r.Destination, ledger.Holder(r.Destination)); err != nil {
			return err
		}
	}
	if now := time.Now(); due.Before(now) {
		due = now
	}
	return s.Ledger.Hold(ctx, folder, due)
}

// Message is a fitted envelope on its way.
type Message struct {
	Envelope databus.Envelope
	Folder   databus.Folder
	Due      time.Time
	Class    Class
	// Undelayed sends it at once. The receiver then waits for Due.
	Undelayed bool
	// Done, if set, is called once with the result, and must not block.
	Done func(error)
}

// queuedOverhead is about what a queued message takes besides its envelope.
const queuedOverhead = 2 << 10

// Enqueue starts sending m, which goes on until ctx ends. The route owns m's
// headers from here on.
func (r *Route) Enqueue(ctx context.Context, m Message) *Ticket {
	t := &Ticket{Message: m, ctx: ctx, route: r, done: make(chan struct{})}
	err := t.prepare()
	if err == nil {
		weight := min(int64(t.Envelope.Len())+queuedOverhead, r.sender.Budget)
		if err = r.sender.budgets[m.Class].Acquire(ctx, weight); err == nil {
			t.weight = weight
			r.lanes[m.Class].push(t)
			return t
		}
		err = fmt.Errorf("%w: MaxBytesInFlight is used up by sends that wait for the broker: %w", transport.ErrUnavailable, err)
	}
	t.finish(err)
	return t
}
