package ops

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/claimbus/claimbus/bus/internal/presence"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/ledger"
)

// brokerTimeout bounds each question to the broker.
const brokerTimeout = 15 * time.Second

// Count is a number, or [Unknown].
type Count int64

// Unknown is a count that nothing can tell. It prints as "unknown", and is null in JSON.
const Unknown Count = transport.Unknown

// Known reports whether c is a number.
func (c Count) Known() bool { return c >= 0 }

func (c Count) String() string {
	if !c.Known() {
		return "unknown"
	}
	return strconv.FormatInt(int64(c), 10)
}

// MarshalJSON implements json.Marshaler.
func (c Count) MarshalJSON() ([]byte, error) {
	if !c.Known() {
		return []byte("null"), nil
	}
	return []byte(c.String()), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (c *Count) UnmarshalJSON(text []byte) error {
	if string(text) == "null" {
		*c = Unknown
		return nil
	}
	n, err := strconv.ParseInt(string(text), 10, 64)
	*c = Count(n)
	return err
}

// Queues is every queue and outbox that the store or the broker knows of, by name.
type Queues struct {
	Time     time.Time `json:"time"`
	Queues   []Queue   `json:"queues"`
	Outboxes []Outbox  `json:"outboxes"`
	// HasBroker is false for a system with no Transport.
	HasBroker bool `json:"hasBroker"`
	// BrokerError is why the broker gave no answer at all.
	BrokerError string    `json:"brokerError,omitempty"`
	Problems    []Problem `json:"problems"`
}

// Queue is a queue, with the endpoint that reads it. The fields from Waiting to
// Oldest are as in [transport.Depth].
type Queue struct {
	Name      string    `json:"name"`
	State     State     `json:"state"`
	Waiting   Count     `json:"waiting"`
	Delayed   Count     `json:"delayed"`
	InFlight  Count     `json:"inFlight"`
	Consumers Count     `json:"consumers"`
	Oldest    time.Time `json:"oldest,omitzero"`

	Dead       int64      `json:"dead"`
	OldestDead time.Time  `json:"oldestDead,omitzero"`
	LastSeen   time.Time  `json:"lastSeen,omitzero"`
	Instances  []Instance `json:"instances"`
	// Foreign says that only the broker knows of it, so it may be other software's.
	Foreign bool `json:"foreign"`
	// Named says that the caller asked for it.
	Named bool `json:"-"`
	// Missing says that the broker does not have it.
	Missing bool `json:"missing"`
	// Error is why the broker did not tell its depth.
	Error string `json:"error,omitempty"`

	reader *reader
}

// Rate is the attempts a second that succeed and that fail, over all instances.
func (q Queue) Rate() (handled, failed float64) {
	for _, instance := range q.Instances {
		handled += instance.HandledRate
		failed += instance.FailedRate
	}
	return handled, failed
}

// Outbox is an outbox or a spool, as of its relay's last sign of life.
type Outbox struct {
	// Name says where its database is.
	Name string `json:"name"`
	// Holder is its name in marks.
	Holder string `json:"holder"`
	State  State  `json:"state"`
	// Waiting is unknown unless a relay is running.
	Waiting   Count      `json:"waiting"`
	Oldest    time.Time  `json:"oldest,omitzero"`
	LastSeen  time.Time  `json:"lastSeen,omitzero"`
	Instances []Instance `json:"instances"`

	reader *reader
}

// Queues also covers the queues that are named. It fails if the store cannot be
// read, and not for the broker.
func (s *System) Queues(ctx context.Context, also ...string) (Queues, error) {
	return s.queues(ctx, defaultRetiredAfter, also)
}

func (s *System) queues(ctx context.Context, retiredAfter time.Duration, also []string) (Queues, error) {
	rs, err := s.readers(ctx)
	if err != nil {
		return Queues{}, err
	}
	all := Queues{Time: time.Now().UTC(), Queues: []Queue{}, Outboxes: []Outbox{}, HasBroker: s.config.Transport != nil}
	listed, brokerErr := s.listQueues(ctx)
	for _, name := range listed {
		s.readerOf(rs, name)
	}
	for _, name := range also {
		s.readerOf(rs, name).named = true
	}
	for _, holder := range slices.Sorted(maps.Keys(rs)) {
		if r := rs[holder]; holder.IsOutbox() {
			all.addOutbox(r, retiredAfter)
		} else if q := newQueue(r); !presence.Temporary(q.Name) {
			all.Queues = append(all.Queues, q)
		}
	}
	if brokerErr == nil {
		brokerErr = s.measure(ctx, all.Queues)
	}
	if brokerErr != nil {
		all.BrokerError = brokerErr.Error()
	}
	for i := range all.Queues {
		all.Queues[i].judgeState(retiredAfter)
	}
	all.Queues = slices.DeleteFunc(all.Queues, Queue.isBygone)
	slices.SortFunc(all.Queues, func(a, b Queue) int { return cmp.Compare(a.Name, b.Name) })
	all.Problems = all.findProblems()
	return all, ctx.Err()
}

// readerOf finds a queue however its name is written.
func (s *System) readerOf(rs readers, name string) *reader {
	if s.config.Transport != nil {
		if route, err := s.config.Transport.Route(transport.Address{Name: name}); err == nil {
			name = route.Name
		}
	}
	r := rs.of(ledger.Holder(databus.Queue(name)))
	r.name = name
	return r
}

// listQueues fails only for a broker that is down. The store may name the queues too.
func (s *System) listQueues(ctx context.Context) ([]string, error) {
	lister, ok := s.config.Transport.(transport.QueueLister)
	if !ok {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	names, err := lister.Queues(ctx)
	if isDown(err) {
		return nil, err
	}
	return names, nil
}

func isDown(err error) bool {
	return errors.Is(err, transport.ErrUnavailable) || errors.Is(err, context.DeadlineExceeded)
}

const nameCut = "the store has only the start of its name"

func newQueue(r *reader) Queue {
	q := Queue{
		Name: cmp.Or(r.name, r.lastSign.Name), Waiting: Unknown, Delayed: Unknown, InFlight: Unknown, Consumers: Unknown,
		Dead: r.dead, OldestDead: r.oldestDead, LastSeen: r.lastSeen(), Instances: append([]Instance{}, r.instances...),
		Foreign: !r.inStore(), Named: r.named, reader: r,
	}
	if q.Name == "" {
		var whole bool
		q.Name, whole = databus.Destination(r.holder).Name()
		if !whole {
			q.Error = nameCut
		}
	}
	return q
}

// measure asks the broker about each queue. It fails if there was no answer at all.
func (s *System) measure(ctx context.Context, queues []Queue) error {
	measurer, ok := s.config.Transport.(transport.Measurer)
	if !ok {
		return nil
	}
	var mu sync.Mutex
	var answers, silences int
	var failure error
	var asking errgroup.Group
	asking.SetLimit(parallel)
	for i := range queues {
		mu.Lock()
		down := answers == 0 && silences > 1
		mu.Unlock()
		if down || queues[i].Error != "" {
			continue
		}
		asking.Go(func() error {
			err := queues[i].measure(ctx, measurer)
			mu.Lock()
			defer mu.Unlock()
			failure = cmp.Or(failure, err)
			if err == nil {
				answers++
			} else if isDown(err) {
				silences++
			}
			return nil
		})
	}
	_ = asking.Wait()
	if answers > 0 {
		return nil
	}
	return failure
}

func (q *Queue) measure(ctx context.Context, measurer transport.Measurer) error {
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	d, err := measurer.Depth(ctx, q.Name)
	switch {
	case errors.Is(err, transport.ErrNoRoute):
		q.Missing = true
	case err != nil:
		q.Error = err.Error()
		return err
	default:
		q.Waiting = Count(d.Waiting)
		q.Delayed = Count(d.Delayed)
		q.InFlight = Count(d.InFlight)
		q.Consumers = Count(d.Consumers)
		q.Oldest = d.Oldest.UTC()
	}
	return nil
}

// judgeState lets the broker correct the store, whose signs are minutes old.
func (q *Queue) judgeState(retiredAfter time.Duration) {
	q.State = q.reader.state(retiredAfter)
	explained := slices.ContainsFunc(q.Instances, func(i Instance) bool {
		const connecting = 30 * time.Second
		return i.Paused || i.BreakerOpen || i.Error != "" || time.Since(i.Started) < connecting
	})
	switch {
	case q.Consumers > 0:
		q.State = Running
	case q.Missing && (q.State == Stopped || q.State == Unseen):
		q.State = Retired
	case q.Consumers == 0 && (q.State == Unseen || q.State == Running && !explained):
		q.State = Stopped // killed, so that it could not sign off
	case q.InFlight > 0 && (q.State == NeverRead || q.State == Retired):
		q.State = Unseen
	case q.Foreign && !q.Consumers.Known() && q.Waiting <= 0:
		q.State = Unseen
	}
}

// isBygone reports whether nothing is left of a queue but records that will expire.
func (q Queue) isBygone() bool {
	return q.Missing && !q.Named && q.State != Running && q.Dead == 0 && len(q.reader.marks) == 0
}

func (all *Queues) addOutbox(r *reader, retiredAfter time.Duration) {
	o := Outbox{
		Name: cmp.Or(r.lastSign.Name, string(r.holder)), Holder: string(r.holder), State: r.state(retiredAfter), Waiting: Unknown,
		LastSeen: r.lastSeen(), Instances: append([]Instance{}, r.instances...), reader: r,
	}
	if o.State == Running {
		o.Waiting = Count(r.lastSign.Waiting)
		o.Oldest = r.lastSign.Oldest
	}
	// A spool that closes empty leaves only its sign.
	if o.State == Running || len(r.marks) > 0 || r.lastSign.Waiting > 0 && o.State != Retired {
		all.Outboxes = append(all.Outboxes, o)
	}
}
