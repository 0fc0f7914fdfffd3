package ops_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/deadletter"
	_ "github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/ops"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus/janitor"
)

const day = 24 * time.Hour

type job struct {
	Fail string
	Data []byte
}

func large() []byte {
	data := make([]byte, 10_000)
	rand.Read(data)
	return data
}

// guarded is a store that counts the writes below a prefix, and may deny them.
type guarded struct {
	blobstore.Driver
	prefix string
	deny   atomic.Bool
	writes atomic.Int64
}

func (g *guarded) Put(ctx context.Context, key string, r io.Reader, size int64) error {
	if strings.HasPrefix(key, g.prefix) {
		g.writes.Add(1)
		if g.deny.Load() {
			return blobstore.ErrDenied
		}
	}
	return g.Driver.Put(ctx, key, r, size)
}

// blind is a broker that lists no queues, as RabbitMQ does not.
type blind struct {
	transport.Transport
	transport.Measurer
}

type down struct{ transport.Transport }

func (down) Depth(ctx context.Context, _ string) (transport.Depth, error) {
	<-ctx.Done()
	return transport.Depth{}, ctx.Err()
}

type fixture struct {
	*testing.T
	driver *guarded
	bus    *bus.Bus
	system *ops.System
}

// run gives test a bus on a fake clock. Its store watches the keys below prefix.
func run(t *testing.T, prefix string, test func(f fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := fixture{T: t, driver: &guarded{Driver: memstore.New().Driver(), prefix: prefix}}
		var err error
		f.bus, err = bus.Open(t.Context(), bus.Config{
			TransportURL: "mem://", Store: blobstore.New(f.driver), MaxMessageSize: 4096, Retention: day, Logger: slog.New(slog.DiscardHandler),
		})
		f.must(err)
		defer func() { f.must(f.bus.Close()) }()
		f.system = ops.Of(f.bus)
		test(f)
	})
}

func (f fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f fixture) equal(what string, got, want any) {
	f.Helper()
	if !reflect.DeepEqual(got, want) {
		f.Errorf("%s = %+v, want %+v", what, got, want)
	}
}

func (f fixture) says(got any, want ...string) {
	f.Helper()
	for _, text := range want {
		if !strings.Contains(fmt.Sprint(got), text) {
			f.Errorf("%q is not in %v", text, got)
		}
	}
}

func (f fixture) with(broker transport.Transport) fixture {
	var err error
	f.system, err = ops.New(ops.Config{Store: f.bus.Store(), Transport: broker})
	f.must(err)
	return f
}

func (f fixture) serve(queue string, topics ...string) (stop func()) {
	ep := f.bus.Endpoint(queue, bus.EndpointConfig{Topics: topics})
	bus.Handle(ep, func(_ context.Context, m *bus.Message[job]) error {
		switch m.Body.Fail {
		case "always":
			return bus.Permanent(errors.New("no"))
		case "for now":
			return errors.New("not yet")
		}
		return nil
	})
	ctx, cancel := context.WithCancel(f.Context())
	ended := make(chan error, 1)
	go func() { ended <- ep.Run(ctx) }()
	synctest.Wait()
	return func() {
		cancel()
		f.must(<-ended)
	}
}

func (f fixture) send(queue string, j job, options ...bus.SendOption) {
	f.Helper()
	_, err := f.bus.Send(f.Context(), queue, j, options...)
	f.must(err)
	synctest.Wait()
}

func (f fixture) queues() ops.Queues {
	f.Helper()
	all, err := f.system.Queues(f.Context())
	f.must(err)
	return all
}

func (f fixture) warnings() (warnings []ops.Check) {
	f.Helper()
	_, err := f.system.Doctor(f.Context(), ops.DoctorConfig{}, func(c ops.Check) {
		if c.Verdict != ops.Passed {
			warnings = append(warnings, c)
		}
	})
	f.must(err)
	return warnings
}

func (f fixture) sweep() janitor.Report {
	f.Helper()
	report, err := janitor.Sweep(f.Context(), f.bus.Store(), janitor.Config{})
	f.must(err)
	return report
}

func TestAnEndpointsLife(t *testing.T) {
	run(t, "marks/alive/", func(f fixture) {
		first, second := f.serve("billing"), f.serve("billing")
		for range 30 {
			f.send("billing", job{})
		}
		f.send("billing", job{Fail: "always"})
		time.Sleep(time.Minute + time.Second)
		q := f.queues().Queues[0]
		handled, _ := q.Rate()
		f.equal("running", []any{q.State, len(q.Instances), q.Dead, q.Waiting}, []any{ops.Running, 2, int64(1), ops.Count(0)})
		if handled < 0.49 || handled > 0.51 {
			f.Errorf("30 messages in a minute are %v a second", handled)
		}
		first()
		before := f.driver.writes.Load()
		time.Sleep(time.Hour)
		f.equal("signs of life in an hour", f.driver.writes.Load()-before, int64(6))
		f.equal("instances", len(f.queues().Queues[0].Instances), 1)

		second()
		f.equal("the problems of an empty queue", f.queues().Problems, []ops.Problem{})
		sent := time.Now()
		f.send("billing", job{})
		f.send("billing", job{}, bus.WithDelay(30*day))
		all := f.queues()
		q = all.Queues[0]
		f.equal("stopped", []any{q.State, q.Waiting, q.Delayed, q.Oldest.Equal(sent)}, []any{ops.Stopped, ops.Count(1), ops.Count(1), true})
		f.says(all.Problems, "queue billing has 1 waiting message, and its endpoint was last seen")
		time.Sleep(8 * day)
		f.equal("signs swept", f.sweep().Deleted.Records.Count, int64(1))
		f.equal("a week later", f.queues().Queues[0].State, ops.Retired)
	})
}

func TestAnEndpointWorksWithoutItsSigns(t *testing.T) {
	run(t, "marks/alive/", func(f fixture) {
		f.driver.deny.Store(true)
		defer f.serve("billing")()
		f.send("billing", job{Data: large()})
		time.Sleep(time.Hour)
		f.must(f.bus.Health(f.Context()))
		f.equal("handled", f.bus.Stats().Endpoints[0].Handled, int64(1))
		f.equal("by the broker", f.queues().Queues[0].State, ops.Running)
		f.equal("by the store alone", f.with(nil).queues().Queues[0].State, ops.Unseen)
	})
}

func TestAMistypedQueueStandsOut(t *testing.T) {
	run(t, "", func(f fixture) {
		broker := f.bus.Transport()
		f.send("biling", job{})
		f.must(broker.Declare(f.Context(), "theirs", nil))
		broker.Send(f.Context(), transport.Address{Name: "theirs"}, make([]transport.Outgoing, 1), make([]error, 1))

		for _, all := range []ops.Queues{f.queues(), f.with(blind{broker, broker.(transport.Measurer)}).queues()} {
			f.equal("the queue", []any{all.Queues[0].Name, all.Queues[0].State, len(all.Problems)}, []any{"biling", ops.NeverRead, 1})
			f.says(all.Problems, "no endpoint has ever read it")
		}
		theirs := f.queues().Queues[1]
		f.equal("another program's", []any{theirs.Foreign, theirs.Waiting}, []any{true, ops.Count(1)})
		f.must(broker.(transport.Remover).Remove(f.Context(), "biling"))
		f.equal("queues once it is deleted", len(f.queues().Queues), 1)
	})
}

func TestABrokerThatIsDownHoldsUpNothing(t *testing.T) {
	run(t, "", func(f fixture) {
		for i := range 100 {
			f.send(fmt.Sprint("q", i), job{})
		}
		defer f.serve("billing")()
		f.send("billing", job{Fail: "always"})
		f = f.with(down{f.bus.Transport()})
		monitor := f.system.Monitor(ops.MonitorConfig{KeepHistory: true})
		go monitor.Run(f.Context())
		synctest.Wait()
		f.equal("dead letters at once", monitor.Overview().Status.DeadLetters.Count, int64(1))
		time.Sleep(time.Minute)
		o := monitor.Overview()
		f.says(o.Problems, "the broker does not answer", "1 dead letter")
		q := o.Queues.Queues[0]
		f.equal("the queue", []any{q.State, q.Waiting.String(), q.Dead}, []any{ops.Running, "unknown", int64(1)})

		time.Sleep(2 * time.Hour)
		points, err := f.system.History(f.Context(), time.Time{})
		f.must(err)
		f.equal("the history", []any{len(points), points[2].DeadLetters, points[2].StoredBytes != nil}, []any{3, int64(1), true})
	})
}

func TestDoctorTellsLiveFromRetired(t *testing.T) {
	run(t, "", func(f fixture) {
		defer f.serve("billing", "paid", "placed")()
		retire := f.serve("old", "paid", "placed")
		publish := func() {
			_, err := f.bus.Publish(f.Context(), "paid", job{Data: large()})
			f.must(err)
		}
		publish()
		f.equal("warnings about a new system", f.warnings(), []ops.Check(nil))
		synctest.Wait()
		f.equal("queues after the doctor", len(f.queues().Queues), 2)

		retire()
		publish()
		stopped := f.warnings()
		f.says(stopped, "queue old has 1 waiting message")
		f.equal("advice to forget a stopped endpoint", strings.Contains(fmt.Sprint(stopped), "forget"), false)

		time.Sleep(8 * day)
		retired := f.warnings()
		f.equal("warnings", len(retired), 1)
		f.says(retired, "queue.old looks retired", "marks forget topic.paid queue.old", "marks forget topic.placed queue.old")
	})
}

func TestUsage(t *testing.T) {
	run(t, "", func(f fixture) {
		defer f.serve("billing")()
		f.send("billing", job{Data: large()})
		f.send("billing", job{Data: large(), Fail: "always"})
		f.send("Unread", job{Data: large()})
		time.Sleep(2 * day)
		f.send("billing", job{Data: large()})

		var partial []ops.Usage
		u, err := f.system.Usage(f.Context(), func(u ops.Usage) { partial = append(partial, u) })
		f.must(err)
		billing, unread := u.Destinations[0], u.Destinations[1]
		one := unread.Blobs
		f.equal("all", []any{u.Complete, u.Blobs, u.DeadLetters.Count}, []any{true, ops.Amount{Count: 4, Bytes: 4 * one.Bytes}, int64(1)})
		f.equal("the first progress", []any{partial[0].Complete, partial[0].Blobs}, []any{false, one})
		f.equal("billing", []any{billing.Retained, billing.Held, billing.Deletable, ops.DescribeHolder(billing.Holders[0])}, []any{one, one, one, "dead letters"})
		f.equal("unread", []any{unread.Name, unread.Held, unread.Holders[0].Reason}, []any{"Unread", one, janitor.ByMark})

		f.equal("freed now", f.sweep().Deleted.Blobs, one)
		time.Sleep(time.Until(billing.Expiries[0].By))
		f.equal("freed early", f.sweep().Deleted.Blobs.Count, int64(0))
		time.Sleep(time.Second)
		f.equal("freed on time", f.sweep().Deleted.Blobs, billing.Expiries[0].Amount)
	})
}

func TestFind(t *testing.T) {
	run(t, "", func(f fixture) {
		find := func(id string) ops.Found {
			found, err := f.system.Find(f.Context(), id, nil)
			f.must(err)
			return found
		}
		defer f.serve("billing")()
		f.send("billing", job{Data: large()}, bus.WithID("handled"))
		f.says(find("handled").Whereabouts, "billing is empty, so it was handled")
		f.send("biling", job{Data: large()}, bus.WithID("mistyped"))
		f.says(find("mistyped").Whereabouts, "waiting in biling, which no endpoint has ever read")
		f.equal("a trace of none", find("none").Any(), false)

		f.send("billing", job{Data: large(), Fail: "always"}, bus.WithID("dead"))
		dead := find("dead")
		f.equal("the dead one", []any{len(dead.Blobs), len(dead.Letters), len(dead.Whereabouts)}, []any{1, 1, 1})
		_, err := f.system.Letters().Discard(f.Context(), deadletter.Filter{}, deadletter.Options{By: "on-call"})
		f.must(err)
		f.equal("once discarded", find("dead").Whereabouts, []string{"It was discarded by on-call just now."})

		f.send("billing", job{Data: large()}, bus.WithID("delayed"), bus.WithDelay(10*day))
		f.send("billing", job{Fail: "for now"}, bus.WithID("failing"))
		time.Sleep(5 * time.Second)
		f.says(find("failing").Whereabouts, "It is being tried at billing")
		time.Sleep(day)
		f.says(find("delayed").Whereabouts, "It may be waiting in billing")
		f.says(find("handled").Whereabouts, "has since caught up")
	})
}

func TestActionsExpireAndAreNeverRequired(t *testing.T) {
	run(t, "archive/actions/", func(f fixture) {
		discard := func() deadletter.Result {
			defer f.serve("billing")()
			f.send("billing", job{Fail: "always"})
			result, err := f.system.Letters().Discard(f.Context(), deadletter.Filter{}, deadletter.Options{})
			f.must(err)
			return result
		}
		count := func() (n int) {
			f.sweep()
			for _, err := range f.system.Actions(f.Context()) {
				f.must(err)
				n++
			}
			return n
		}
		f.equal("recorded", discard(), deadletter.Result{Done: 1})
		f.driver.deny.Store(true)
		denied := discard()
		f.equal("denied", []any{denied.Done, denied.Unrecorded != ""}, []any{1, true})
		time.Sleep(89 * day)
		f.equal("actions after 89 days", count(), 1)
		time.Sleep(2 * day)
		f.equal("actions after 91 days", count(), 0)
	})
}
