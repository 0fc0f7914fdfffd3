package transporttest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/pause"
)

const (
	patience = 2 * time.Minute        // for a whole subtest
	quiet    = 750 * time.Millisecond // how long to watch for what must not come
	prefetch = 16
)

// fixture is one subtest's transport. Its helpers end the test on an error.
type fixture struct {
	*testing.T
	ctx  context.Context
	tr   transport.Transport
	caps transport.Caps

	noDeclare bool // set on every message that it sends
}

func newFixture(t *testing.T, tr transport.Transport) *fixture {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(func() {
		defer cancel()
		if err := tr.Close(); err != nil {
			t.Errorf("close the transport: %v", err)
		}
	})
	return &fixture{T: t, ctx: ctx, tr: tr, caps: tr.Caps()}
}

// uniqueName is a name that every broker takes.
func uniqueName() string { return "test-" + strings.ToLower(rand.Text()[:16]) }

func (f *fixture) must(what string, errs ...error) {
	f.Helper()
	if err := errors.Join(errs...); err != nil {
		f.Fatalf("%s: %v", what, err)
	}
}

// queue declares a new queue.
func (f *fixture) queue(topics ...string) transport.Address {
	f.Helper()
	name := uniqueName()
	f.must("declare", f.tr.Declare(f.ctx, name, topics))
	if remover, ok := f.tr.(transport.Remover); ok {
		f.Cleanup(func() { _ = remover.Remove(f.ctx, name) })
	}
	return transport.Address{Name: name}
}

func (f *fixture) limit(to transport.Address) int {
	f.Helper()
	route, err := f.tr.Route(to)
	f.must("route", err)
	return route.Limit
}

func message(body []byte) transport.Outgoing {
	id := uniqueName()
	return transport.Outgoing{Copy: id, Envelope: transport.Envelope{
		ID: id, Type: "Test", ContentType: "application/octet-stream", Headers: map[string]string{"origin": "suite"}, Body: body,
	}}
}

func messages(n int) []transport.Outgoing {
	msgs := make([]transport.Outgoing, n)
	for i := range msgs {
		msgs[i] = message(fmt.Appendf(nil, "message %d", i))
	}
	return msgs
}

func (f *fixture) trySend(ctx context.Context, to transport.Address, msgs ...transport.Outgoing) []error {
	msgs = slices.Clone(msgs)
	for i := range msgs {
		msgs[i].NoDeclare = f.noDeclare
	}
	var all []error
	for batch := range slices.Chunk(msgs, f.caps.MaxBatch) {
		errs := make([]error, len(batch))
		f.tr.Send(ctx, to, batch, errs)
		all = append(all, errs...)
	}
	return all
}

func (f *fixture) send(to transport.Address, msgs ...transport.Outgoing) []transport.Outgoing {
	f.Helper()
	f.must("send", f.trySend(f.ctx, to, msgs...)...)
	return msgs
}

func (f *fixture) receiver(from transport.Address) transport.Receiver {
	f.Helper()
	// The receiver must outlive the context that opened it.
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	r, err := f.tr.OpenReceiver(ctx, from.Name, prefetch)
	f.must("open a receiver", err)
	f.Cleanup(func() { _ = r.Close() })
	return r
}

func (f *fixture) receive(r transport.Receiver, limit int) []*transport.Delivery {
	f.Helper()
	limit = min(limit, f.caps.MaxBatch)
	ds, err := r.Receive(f.ctx, limit)
	f.must("receive", err)
	if len(ds) == 0 || len(ds) > limit {
		f.Fatalf("Receive with a limit of %d returned %d messages", limit, len(ds))
	}
	return ds
}

// watch returns what r delivers within d.
func (f *fixture) watch(r transport.Receiver, d time.Duration) []*transport.Delivery {
	f.Helper()
	ctx, cancel := context.WithTimeout(f.ctx, d)
	defer cancel()
	ds, err := r.Receive(ctx, 1)
	if len(ds) == 0 && !errors.Is(err, context.DeadlineExceeded) {
		f.Fatalf("Receive past its deadline returned no message and the error %v", err)
	}
	return ds
}

func (f *fixture) expectNothing(r transport.Receiver) {
	f.Helper()
	if ds := f.watch(r, quiet); len(ds) > 0 {
		f.Fatalf("message %q arrived, and should not have", ds[0].ID)
	}
}

func (f *fixture) trySettle(r transport.Receiver, op transport.Op, ds ...*transport.Delivery) []error {
	errs := make([]error, len(ds))
	r.Settle(f.ctx, op, ds, errs)
	return errs
}

// settle forgives a lost lease only if a whole lease has passed since a moment
// before the delivery, as it can on a busy machine. It reports whether none has.
func (f *fixture) settle(r transport.Receiver, since time.Time, op transport.Op, ds ...*transport.Delivery) (inTime bool) {
	f.Helper()
	errs := f.trySettle(r, op, ds...)
	inTime = f.withinLease(since)
	if !inTime {
		errs = slices.DeleteFunc(errs, func(err error) bool { return errors.Is(err, transport.ErrLeaseLost) })
	}
	f.must("settle", errs...)
	return inTime
}

// withinLease leaves room for brokers whose clocks count whole seconds.
func (f *fixture) withinLease(since time.Time) bool {
	return f.caps.Lease == 0 || time.Since(since) < f.caps.Lease-min(time.Second, f.caps.Lease/3)
}

// expect receives and acknowledges until each message has come, in any order.
func (f *fixture) expect(r transport.Receiver, msgs ...transport.Outgoing) {
	f.Helper()
	sent, seen := map[string]transport.Envelope{}, map[string]bool{}
	for _, m := range msgs {
		sent[m.ID] = m.Envelope
	}
	for start := time.Now(); len(seen) < len(sent); {
		ds := f.receive(r, f.caps.MaxBatch)
		f.settle(r, start, transport.Ack, ds...)
		for _, d := range ds {
			if _, ok := sent[d.ID]; !ok {
				f.Fatalf("message %q arrived, and was not expected", d.ID)
			}
			if seen[d.ID] && !d.Redelivered {
				f.Errorf("message %q arrived twice, and not as a redelivery", d.ID)
			}
			seen[d.ID] = true
			f.compare(d, sent[d.ID])
		}
	}
}

func (f *fixture) compare(got *transport.Delivery, want transport.Envelope) {
	f.Helper()
	if got.Malformed != nil {
		f.Errorf("message %.40q is malformed: %v", want.ID, got.Malformed)
	}
	if got.ID != want.ID || got.Type != want.Type || got.ContentType != want.ContentType {
		f.Errorf("got ID, type and content type %q, %q, %q; want %q, %q, %q", got.ID, got.Type, got.ContentType, want.ID, want.Type, want.ContentType)
	}
	if !maps.Equal(got.Headers, want.Headers) {
		f.Errorf("message %.40q: got headers %.40q, want %.40q", want.ID, got.Headers, want.Headers)
	}
	if !bytes.Equal(got.Body, want.Body) {
		f.Errorf("message %.40q: got %d bytes, %.40q; want %d, %.40q", want.ID, len(got.Body), got.Body, len(want.Body), want.Body)
	}
}

func (f *fixture) ready(queue transport.Address) int {
	f.Helper()
	n, err := f.tr.Ready(f.ctx, queue.Name)
	f.must("count ready messages", err)
	return n
}

func (f *fixture) eventually(what string, done func() bool) {
	f.Helper()
	for !done() {
		f.must("wait until "+what, pause.For(f.ctx, 100*time.Millisecond))
	}
}

func (f *fixture) needShortLease() {
	if f.caps.Lease == 0 || f.caps.Lease > 15*time.Second {
		f.Skip("the transport has no short lease")
	}
}
