package bus_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/bus/internal/pack"
	"github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/internal/ledger"
	"github.com/claimbus/claimbus/internal/pause"
)

// pushing is a broker that delivers as long as fewer than the prefetch are unsettled.
type pushing struct{ transport.Transport }

func (p pushing) OpenReceiver(ctx context.Context, queue string, prefetch int) (transport.Receiver, error) {
	r, err := p.Transport.OpenReceiver(ctx, queue, prefetch)
	return &pushingReceiver{Receiver: r, prefetch: prefetch, changed: make(chan struct{}, 1)}, err
}

type pushingReceiver struct {
	transport.Receiver
	changed chan struct{}

	mu                  sync.Mutex
	prefetch, unsettled int
}

// update makes a change, and returns how many more deliveries may be unsettled.
func (r *pushingReceiver) update(change func()) (room int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	return r.prefetch - r.unsettled
}

func (r *pushingReceiver) wake() {
	select {
	case r.changed <- struct{}{}:
	default:
	}
}

func (r *pushingReceiver) SetPrefetch(_ context.Context, n int) error {
	r.update(func() { r.prefetch = n })
	r.wake()
	return nil
}

func (r *pushingReceiver) Receive(ctx context.Context, limit int) ([]*transport.Delivery, error) {
	for ctx.Err() == nil {
		if room := r.update(func() {}); room > 0 {
			ds, err := r.Receiver.Receive(ctx, min(limit, room))
			r.update(func() { r.unsettled += len(ds) })
			return ds, err
		}
		select {
		case <-r.changed:
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

func (r *pushingReceiver) Settle(ctx context.Context, op transport.Op, ds []*transport.Delivery, errs []error) {
	r.Receiver.Settle(ctx, op, ds, errs)
	r.update(func() { r.unsettled -= len(ds) })
	r.wake()
}

// instance opens a bus whose receivers come from a wrapper of the world's broker.
func (w *world) instance(broker transport.Transport, store *blobstore.Store) *bus.Bus {
	b, err := bus.Open(ctx, bus.Config{Transport: broker, Store: store, Logger: slog.New(slog.NewTextHandler(&w.log, nil))})
	w.must(err)
	w.Cleanup(func() { _ = b.Close() })
	return b
}

// hostingReplies lets a wrapper of the world's broker serve requests.
type hostingReplies struct {
	transport.Transport
	transport.ReplyHost
}

func pulledAndPushed(t *testing.T, test func(w *world, open func() *bus.Bus)) {
	run := func(w *world, broker transport.Transport) {
		broker = hostingReplies{broker, w.broker.Transport.(transport.ReplyHost)}
		test(w, func() *bus.Bus { return w.instance(broker, w.store) })
	}
	t.Run("pulled", func(t *testing.T) {
		inWorld(t, memqueue.Config{Lease: 30 * time.Second}, func(w *world) { run(w, w.broker) })
	})
	t.Run("pushed", func(t *testing.T) {
		inWorld(t, memqueue.Config{}, func(w *world) { run(w, pushing{w.broker}) })
	})
}

func taking(d time.Duration) func(context.Context, *bus.Message[Scan]) error {
	return func(ctx context.Context, _ *bus.Message[Scan]) error { return pause.For(ctx, d) }
}

func (w *world) nothingIsLeft(endpoints ...*calls[Scan]) {
	w.Helper()
	for _, c := range endpoints {
		equal(w, "in hand", c.Stats().InHand, 0)
		c.stop()
	}
	equal(w, "left on the queue", w.ready(), 0)
	equal(w, "counters", len(w.keys("counters")), 0)
}

func TestEachMemberHasItsOwnAttemptsLetterAndTTL(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(packing)
		sent := w.together(func() {
			queue(b, 0, 49)
			queue(b, 49, 50, bus.WithID("bad"))
			queue(b, 50, 51, bus.WithTTL(time.Second))
		})
		equalNumbers(w, shape(sent), 1, 50)
		w.after(time.Minute)
		handled := serve(w, b, bus.EndpointConfig{}, func(_ context.Context, m *bus.Message[Scan]) error {
			if m.ID == "bad" || m.Body.N == 7 && m.Attempt == 1 {
				return errors.New("no")
			}
			return nil
		})
		w.after(time.Hour)
		times := timesRun(handled)
		equal(w, "runs", fmt.Sprint(len(handled.all()), times[7], times[49], times[50]), "54 2 4 0")
		equal(w, "letter", w.onlyLetter(ledger.Dead, "attempts-exhausted").ID, "bad")
		w.nothingIsLeft(handled)
	})
}

func TestSlowMembersHoldUpNoOthers(t *testing.T) {
	pulledAndPushed(t, func(w *world, open func() *bus.Bus) {
		const end, slowEvery = 6000, 850 // seven of the eight handlers get stuck
		w.sendPacked(w.open(packing), end)
		handled := serve(w, open(), bus.EndpointConfig{}, func(ctx context.Context, m *bus.Message[Scan]) error {
			if m.Body.N > 0 && m.Body.N%slowEvery == 0 {
				return pause.For(ctx, 2*time.Hour)
			}
			return pause.For(ctx, time.Millisecond)
		})
		w.after(10 * time.Second)
		eachOnce(w, end, handled)
		w.after(3 * time.Hour)
		eachOnce(w, end, handled)
		w.nothingIsLeft(handled)
	})
}

func TestSlowHandlersShareAPackWithOtherInstances(t *testing.T) {
	pulledAndPushed(t, func(w *world, open func() *bus.Bus) {
		equalNumbers(w, shape(w.sendPacked(w.open(packing), 200)), 1, 199)
		var all []*calls[Scan]
		for range 5 {
			all = append(all, serve(w, open(), bus.EndpointConfig{}, taking(time.Minute)))
		}
		w.after(10 * time.Second)
		for _, c := range all {
			equal(w, "running", len(c.all()), 8)
		}
		w.after(6 * time.Minute)
		eachOnce(w, 200, all...)
		w.nothingIsLeft(all...)
	})
}

func TestAnEndpointFetchesPacksByTheirMessages(t *testing.T) {
	pulledAndPushed(t, func(w *world, open func() *bus.Bus) {
		const packs = 60
		w.sendPacked(w.open(packing), 1+packs*pack.MaxMembers)
		sends := w.broker.batches.Load()
		handled := serve(w, open(), bus.EndpointConfig{}, taking(8*time.Millisecond))
		for range 7 {
			w.after(time.Second)
			if n := handled.Stats().InHand; n > 300 {
				w.Fatalf("%d in hand", n)
			}
		}
		// The first fetch knew nothing of packs. Since then, it has taken what it needs.
		if ahead := packs - w.ready() - len(handled.all())/pack.MaxMembers; ahead > 4 {
			w.Errorf("it has fetched %d packs ahead", ahead)
		}
		w.after(9 * time.Second)
		eachOnce(w, 1+packs*pack.MaxMembers, handled)
		equal(w, "sends", w.broker.batches.Load(), sends)
	})
}

func TestARequestIsFoundBehindABacklogOfPacks(t *testing.T) {
	pulledAndPushed(t, func(w *world, open func() *bus.Bus) {
		const end = 3000
		w.sendPacked(w.open(packing), end)
		b := open()
		var answered atomic.Int64
		handled := serve(w, b, bus.EndpointConfig{Concurrency: 1}, func(ctx context.Context, m *bus.Message[Scan]) error {
			if m.ReplyTo != "" {
				return m.Reply(ctx, Note{})
			}
			if m.Body.N != 1 {
				return nil
			}
			_, err := bus.Request[Note](ctx, b, "work", Scan{N: end})
			if err == nil {
				answered.Add(1)
			}
			return err
		})
		w.after(time.Minute)
		equal(w, "answered", answered.Load(), 1)
		eachOnce(w, end+1, handled)
	})
}

func TestMembersAreHandledWhereTheBrokerTakesNoSends(t *testing.T) {
	for _, refusal := range []error{transport.ErrDenied, transport.ErrUnavailable} {
		simply(t, func(w *world) {
			b := w.open(packing)
			w.sendPacked(b, 600)
			w.broker.onSend.set(func(*transport.Outgoing) (bool, error) { return false, refusal })
			handled := serve(w, b, bus.EndpointConfig{}, taking(time.Second))
			w.after(100 * time.Second)
			eachOnce(w, 600, handled)
			w.nothingIsLeft(handled)
		})
	}
}

func TestAHalfDonePackGoesOnWhereItStopped(t *testing.T) {
	for name, config := range map[string]bus.EndpointConfig{
		"unordered": {Concurrency: 1}, "one at a time": {Concurrency: 1, MaxPrefetch: 1}, "ordered": ordered, "exclusive": ordered,
	} {
		t.Run(name, func(t *testing.T) {
			simply(t, func(w *world) {
				if name == "exclusive" {
					w.broker.Transport = oneAtATime{w.broker.Transport}
				}
				w.sendPacked(w.open(packing), 60, bus.WithGroup("a"))
				var all []*calls[Scan]
				for range 12 {
					c := serve(w, w.open(bus.Config{}), config, taking(100*time.Millisecond))
					all = append(all, c)
					w.after(250 * time.Millisecond)
					w.must(c.Drain(ctx))
					c.Resume()
					w.after(250 * time.Millisecond)
					c.stop()
				}
				eachOnce(w, 60, all...)
				if config.Ordered {
					var order []int
					for _, c := range all {
						order = append(order, numbers(c, "a")...)
					}
					equalNumbers(w, order, upTo(60)...)
				}
				w.nothingIsLeft(all...)
			})
		})
	}
}

func TestAHalfDonePackIsFinishedWhileTheStoreIsDown(t *testing.T) {
	simply(t, func(w *world) {
		w.sendPacked(w.open(packing), 100)
		w.disk.fault.set(func(string) error { return blobstore.ErrUnavailable })
		first := serve(w, w.open(bus.Config{}), bus.EndpointConfig{}, taking(time.Second))
		w.after(1500 * time.Millisecond)
		first.stop()
		second := serve[Scan](w, w.open(bus.Config{}), bus.EndpointConfig{}, nil)
		w.after(time.Minute)
		equal(w, "messages", len(timesRun(first, second)), 100)
		equal(w, "warnings", w.logged("some may be handled again"), 2)
		equal(w, "in hand", second.Stats().InHand, 0)
	})
}

func TestAPausedEndpointKeepsNoMembersBehindASlowOne(t *testing.T) {
	simply(t, func(w *world) {
		w.sendPacked(w.open(packing), 100)
		paused := serve(w, w.open(bus.Config{}), bus.EndpointConfig{}, taking(time.Hour))
		paused.Pause()
		other := serve[Scan](w, w.open(bus.Config{}), bus.EndpointConfig{}, nil)
		w.after(10 * time.Second)
		eachOnce(w, 100, paused, other)
		w.after(time.Hour)
		eachOnce(w, 100, paused, other)
		w.nothingIsLeft(paused, other)
	})
}

func TestAShutdownThatRunsOutOfTimeRepeatsOnlyTheUnfinished(t *testing.T) {
	simply(t, func(w *world) {
		w.sendPacked(w.open(packing), 100)
		never := make(chan struct{})
		defer close(never)
		first := serve(w, w.open(bus.Config{ShutdownTimeout: time.Second}), bus.EndpointConfig{}, func(_ context.Context, m *bus.Message[Scan]) error {
			if m.Body.N == 40 {
				<-never
			}
			return nil
		})
		first.stop()
		second := serve[Scan](w, w.open(bus.Config{}), bus.EndpointConfig{}, nil)
		equalNumbers(w, numbers(second, ""), 40)
	})
}

func TestALostLeaseEndsTheMembersHandlers(t *testing.T) {
	inWorld(t, memqueue.Config{Lease: 30 * time.Second}, func(w *world) {
		b := w.open(packing)
		w.sendPacked(b, 100)
		w.broker.onSettle.set(func(op transport.Op) error {
			if op == transport.Extend {
				return transport.ErrLeaseLost
			}
			return nil
		})
		var cause hook[error]
		handled := serve(w, b, bus.EndpointConfig{}, func(ctx context.Context, m *bus.Message[Scan]) error {
			if m.Body.N != 40 || cause.Load() != nil {
				return nil
			}
			<-ctx.Done()
			cause.set(context.Cause(ctx))
			return ctx.Err()
		})
		w.after(time.Minute)
		equal(w, "cause", *cause.Load(), transport.ErrLeaseLost)
		equal(w, "runs", fmt.Sprint(len(handled.all()), timesRun(handled)[40], handled.Stats().Retried), "101 2 0")
		w.nothingIsLeft(handled)
	})
}

func TestAFailingMemberHoldsUpItsGroupAlone(t *testing.T) {
	simply(t, func(w *world) {
		b := w.open(packing)
		w.together(func() {
			queue(b, 0, 50, bus.WithGroup("a"))
			queue(b, 0, 50, bus.WithGroup("b"))
		})
		handled := serve(w, b, ordered, func(_ context.Context, m *bus.Message[Scan]) error {
			if m.Group == "a" && m.Body.N == 10 {
				return errors.New("no")
			}
			return nil
		})
		w.after(20 * time.Second)
		equalNumbers(w, numbers(handled, "a"), upTo(11)...)
		equalNumbers(w, numbers(handled, "b"), upTo(50)...)
		w.after(time.Hour)
		equalNumbers(w, numbers(handled, "a"), slices.Insert(upTo(50), 10, 10, 10, 10)...)
		w.onlyLetter(ledger.Dead, "attempts-exhausted")
		w.nothingIsLeft(handled)
	})
}

func TestPacksThatWaitOnDiskKeepTheirOrder(t *testing.T) {
	simply(t, func(w *world) {
		w.broker.Transport = oneAtATime{w.broker.Transport}
		w.sendPacked(w.open(packing), 500, bus.WithGroup("a"))
		handled := serve[Scan](w, w.open(bus.Config{MaxBytesInFlight: 100}), ordered, nil)
		equalNumbers(w, numbers(handled, "a"), upTo(500)...)
		w.nothingIsLeft(handled)
	})
}

// process is an instance that can die: from then on, it reaches neither the broker
// nor the store, and the broker takes its deliveries back.
type process struct {
	*faultyBroker
	dead      atomic.Bool
	receivers list[transport.Receiver]
	bus       *bus.Bus
}

func (w *world) startProcess() *process {
	p := &process{faultyBroker: &faultyBroker{Transport: w.broker}}
	cutOff := func() error {
		if p.dead.Load() {
			return transport.ErrDenied
		}
		return nil
	}
	p.onSend.set(func(*transport.Outgoing) (bool, error) { return !p.dead.Load(), cutOff() })
	disk := &mortalStore{faultyStore: faultyStore{Driver: w.disk}}
	disk.fault.set(func(string) error { return cutOff() })
	p.bus = w.instance(p, blobstore.New(disk))
	return p
}

type mortalStore struct{ faultyStore }

func (s *mortalStore) Delete(ctx context.Context, keys []string, errs []error) {
	if err := s.check(""); err != nil {
		transport.FailAll(errs, err)
		return
	}
	s.Driver.Delete(ctx, keys, errs)
}

func (p *process) OpenReceiver(ctx context.Context, queue string, prefetch int) (transport.Receiver, error) {
	return p.opened(p.faultyBroker.OpenReceiver(ctx, queue, prefetch))
}

func (p *process) OpenOrderedReceiver(ctx context.Context, queue string, prefetch int) (transport.Receiver, error) {
	return p.opened(p.faultyBroker.OpenOrderedReceiver(ctx, queue, prefetch))
}

func (p *process) opened(r transport.Receiver, err error) (transport.Receiver, error) {
	if err != nil {
		return nil, err
	}
	p.receivers.add(r)
	if p.dead.Load() {
		return nil, errors.Join(transport.ErrUnavailable, r.Close())
	}
	return r, nil
}

// run serves until the process has died, or for a while. die must end the process at once.
func (p *process) run(w *world, config bus.EndpointConfig, limit time.Duration, handle func(ctx context.Context, m *bus.Message[Scan], die func()) error) {
	ep := p.bus.Endpoint("work", config)
	running, stop := context.WithTimeout(ctx, limit)
	defer stop()
	die := func() {
		p.dead.Store(true)
		stop()
		for _, r := range p.receivers.all() {
			_ = r.Close()
		}
	}
	bus.Handle(ep, func(ctx context.Context, m *bus.Message[Scan]) error {
		if p.dead.Load() {
			return errors.New("the process is dead")
		}
		return handle(ctx, m, die)
	})
	w.must(ep.Run(running))
	_ = p.bus.Close()
}

func TestMembersThatKillTheirProcessAreParkedAndNoOthers(t *testing.T) {
	for name, config := range map[string]bus.EndpointConfig{"unordered": {}, "ordered": ordered} {
		t.Run(name, func(t *testing.T) {
			simply(t, func(w *world) {
				const end = 120
				killers := []int{9, 20}
				w.sendPacked(w.open(packing), end, bus.WithGroup("a"))
				var mu sync.Mutex
				succeeded, crashes := map[int]int{}, 0
				for ; crashes < 30; crashes++ {
					p := w.startProcess()
					p.run(w, config, time.Hour, func(_ context.Context, m *bus.Message[Scan], die func()) error {
						time.Sleep(time.Duration(10+m.Body.N%7) * time.Millisecond)
						if slices.Contains(killers, m.Body.N) {
							die()
						}
						mu.Lock()
						defer mu.Unlock()
						if !p.dead.Load() {
							succeeded[m.Body.N]++
						}
						return nil
					})
					if !p.dead.Load() {
						break
					}
				}
				if crashes > 2*6 {
					w.Errorf("%d crashes", crashes)
				}
				equal(w, "messages that succeeded", len(succeeded), end-len(killers))
				for n, times := range succeeded {
					if times > 3 {
						w.Errorf("message %d succeeded %d times", n, times)
					}
				}
				equal(w, "letters", len(w.letters()), len(killers))
				for _, letter := range w.letters() {
					equal(w, "reason", letter.Reason, "crashing")
				}
				equal(w, "left on the queue", w.ready(), 0)
			})
		})
	}
}

func TestADamagedPackIsADeadLetterThatCanBeReplayed(t *testing.T) {
	simply(t, func(w *world) {
		w.broker.onSend.set(func(m *transport.Outgoing) (bool, error) {
			if pack.Is(&m.Envelope) {
				m.Body = slices.Clone(m.Body)
				m.Body[len(m.Body)/2]++
			}
			return true, nil
		})
		b := w.open(packing)
		w.sendPacked(b, 10)
		w.broker.onSend.clear()
		handled := serve[Scan](w, b, bus.EndpointConfig{}, nil)
		for letter, err := range deadletter.Of(b).List(ctx, deadletter.Filter{}) {
			w.must(err)
			shown, err := deadletter.Of(b).Show(ctx, letter.Key)
			w.must(err)
			if _, err := shown.Payload(ctx); !strings.Contains(fmt.Sprint(err), "is a pack of messages") {
				w.Errorf("its payload: %v", err)
			}
		}
		for range 2 {
			if text := w.onlyLetter(ledger.Dead, "corrupt").Error; !strings.Contains(text, "a pack of messages cannot be opened: its digest") {
				w.Errorf("the letter says %q", text)
			}
			result, err := deadletter.Of(b).Replay(ctx, b, deadletter.Filter{}, deadletter.Options{})
			w.must(err)
			equal(w, "replayed", result.Done, 1)
			w.after(time.Second)
		}
		eachOnce(w, 1, handled)
		w.nothingIsLeft(handled)
	})
}

func TestAPackOfALaterVersionWaits(t *testing.T) {
	for _, config := range []bus.EndpointConfig{{}, ordered} {
		simply(t, func(w *world) {
			later := pack.Make([]*transport.Envelope{{Headers: map[string]string{transport.GroupHeader: "a"}}}, codec.Snappy)
			signed := later.Body[:len(later.Body)-16]
			signed[0]++
			digest := xxh3.Hash128(signed).Bytes()
			copy(later.Body[len(signed):], digest[:])
			w.inject(later)
			handled := serve[Scan](w, w.open(bus.Config{}), config, nil)
			w.after(23 * time.Hour)
			if n := handled.Stats().Deferred; n < 100 || n > 400 || len(w.letters()) > 0 {
				w.Fatalf("it was put off %d times, and there are %d letters", n, len(w.letters()))
			}
			w.after(4 * time.Hour)
			w.onlyLetter(ledger.Dead, "unreadable")
		})
	}
}

// Whatever befalls the endpoints, each message ends handled or as a dead letter,
// and none runs before those ahead of it in its group have ended.
func TestPacksOnRandomSchedules(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			inWorld(t, memqueue.Config{Lease: time.Duration(random.IntN(2)) * 30 * time.Second}, func(w *world) { randomPacks(w, random) })
		})
	}
}

func randomPacks(w *world, random *rand.Rand) {
	type plan struct {
		group    string
		takes    time.Duration
		failures int // all three attempts make it a dead letter
	}
	config := bus.EndpointConfig{
		Ordered: random.IntN(2) == 0, Concurrency: 1 + random.IntN(8), MaxPrefetch: []int{0, 8, 50}[random.IntN(3)],
		Backoff: []time.Duration{time.Second, 10 * time.Second}, MaxCrashes: 20, Breaker: bus.BreakerConfig{Ratio: 1},
	}
	plans := make([]plan, 50+random.IntN(150))
	for n := range plans {
		plans[n] = plan{group: []string{"", "", "a", "b"}[random.IntN(4)], takes: time.Duration(random.IntN(50)) * time.Millisecond}
		switch random.IntN(25) {
		case 0:
			plans[n].takes = 8 * time.Second
		case 1:
			plans[n].failures = 1 + random.IntN(3)
		}
	}
	sender := w.open(packing)
	sent := w.together(func() {
		for n, p := range plans {
			queue(sender, n, n+1, bus.WithGroup(p.group), bus.WithID(fmt.Sprint(n)))
		}
	})
	if len(sent) > len(plans)/3 {
		w.Fatalf("hardly packed: %v", shape(sent))
	}

	var mu sync.Mutex
	succeeded, deaths := make([]int, len(plans)), 0
	buried := func(n int) bool {
		return slices.ContainsFunc(w.letters(), func(l ledger.Letter) bool { return l.ID == fmt.Sprint(n) })
	}
	live := func(limit, diesAfter time.Duration) {
		p, diesAt := w.startProcess(), time.Now().Add(diesAfter)
		p.run(w, config, limit, func(ctx context.Context, m *bus.Message[Scan], die func()) error {
			n, mine := m.Body.N, plans[m.Body.N]
			for earlier, other := range plans[:n] {
				mu.Lock()
				ended := succeeded[earlier] > 0
				mu.Unlock()
				if config.Ordered && mine.group != "" && other.group == mine.group && !ended && !buried(earlier) {
					w.Errorf("message %d runs before %d has ended", n, earlier)
				}
			}
			if err := pause.For(ctx, mine.takes); err != nil {
				return err
			}
			if time.Now().After(diesAt) {
				die()
			}
			if p.dead.Load() || m.Attempt <= mine.failures {
				return errors.New("no")
			}
			mu.Lock()
			defer mu.Unlock()
			succeeded[n]++
			return nil
		})
		if p.dead.Load() {
			mu.Lock()
			defer mu.Unlock()
			deaths++
		}
	}
	mortal := random.IntN(2) == 0
	for range 4 {
		var instances sync.WaitGroup
		for range 1 + random.IntN(2) {
			limit, diesAfter := time.Duration(random.IntN(7000))*time.Millisecond, time.Hour
			if mortal {
				diesAfter = time.Duration(random.IntN(7000)) * time.Millisecond
			}
			instances.Go(func() { live(limit, diesAfter) })
		}
		instances.Wait()
	}
	live(30*time.Minute, time.Hour)

	for n, p := range plans {
		// After a crash, a repeat that fails uses an attempt too.
		mustDie, mayDie := p.failures == 3, p.failures == 3 || p.failures > 0 && deaths > 0
		switch {
		case buried(n) && !mayDie, !buried(n) && (mustDie || succeeded[n] == 0):
			w.Errorf("message %d, %+v, succeeded %d times; buried: %t", n, p, succeeded[n], buried(n))
		case succeeded[n] > 1+deaths:
			w.Errorf("message %d succeeded %d times, with %d crashes", n, succeeded[n], deaths)
		}
	}
	equal(w, "left on the queue", w.ready(), 0)
}
