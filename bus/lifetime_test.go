package bus_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/deadletter"
	"github.com/claimbus/claimbus/bus/memqueue"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/databus/janitor"
	"github.com/claimbus/claimbus/internal/layout"
	"github.com/claimbus/claimbus/internal/ledger"
)

// pastRetention is long enough for marks to move, and blobs of an hour to go.
const pastRetention = 12 * time.Hour

func smallBroker() *memqueue.Transport { return memqueue.New(memqueue.Config{MaxMessageSize: 2048}) }

func claimed(n int) Scan { return Scan{N: n, Thumb: noise(byte(n), 3000)} }

func (w *world) openOn(broker transport.Transport, store *blobstore.Store, config bus.Config) *bus.Bus {
	w.Helper()
	config.Transport, config.Store, config.Retention, config.Logger = broker, store, time.Hour, slog.New(slog.DiscardHandler)
	b, err := bus.Open(ctx, config)
	w.must(err)
	w.Cleanup(func() { _ = b.Close() })
	return b
}

func (w *world) publishClaimed(b *bus.Bus) {
	w.Helper()
	_, err := b.Publish(ctx, "scanned", claimed(1))
	w.must(err)
}

// blobsAfter waits, sweeps, and counts the blobs that are left.
func (w *world) blobsAfter(d time.Duration) int {
	w.Helper()
	w.after(d)
	_, err := janitor.Sweep(ctx, w.store, janitor.Config{})
	w.must(err)
	return len(w.keys(layout.BlobRoot))
}

func (w *world) wantMention(err error, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			w.Fatalf("got the error %v, want one with %q", err, part)
		}
	}
}

func nameOf(broker *memqueue.Transport) string {
	identity, _ := broker.IdentifyBroker(ctx, transport.Address{})
	return identity.Name
}

var scanned = bus.EndpointConfig{Topics: []string{"scanned"}}

func TestTwoBrokersOnOneStoreLoseNothing(t *testing.T) {
	for _, first := range []string{"staging", "production"} {
		t.Run(first+" first", func(t *testing.T) {
			simply(t, func(w *world) {
				here, there := smallBroker(), smallBroker()
				production, staging := w.openOn(here, w.store, bus.Config{}), w.openOn(there, w.store, bus.Config{})
				if first == "staging" {
					serve[Scan](w, staging, scanned, nil)
					w.after(pastRetention)
				}
				w.must(production.Endpoint("work", scanned).Declare(ctx))
				w.send(production, claimed(1))
				w.publishClaimed(production)
				serve[Scan](w, staging, scanned, nil)
				equal(w, "blobs while production is down", w.blobsAfter(pastRetention), 2)

				handled := serve[Scan](w, production, scanned, nil)
				equal(w, "blobs once it has caught up", w.blobsAfter(pastRetention), 0)
				equal(w, "handled", len(handled.all()), 2)
				for _, b := range []*bus.Bus{production, staging} {
					w.wantMention(b.Check(ctx).Shared, nameOf(here), nameOf(there))
					w.must(b.Health(ctx))
				}
			})
		})
	}
}

func TestLetterIsReplayedToAnotherBrokerOnlyAfterAMove(t *testing.T) {
	simply(t, func(w *world) {
		old, next := smallBroker(), smallBroker()
		before, after := w.openOn(old, w.store, bus.Config{}), w.openOn(next, w.store, bus.Config{})
		w.send(before, claimed(1))
		serve(w, before, bus.EndpointConfig{}, func(context.Context, *bus.Message[Scan]) error { return bus.Permanent(errors.New("no")) }).stop()
		handled := serve[Scan](w, after, bus.EndpointConfig{}, nil)
		_, err := deadletter.Of(after).Replay(ctx, after, deadletter.Filter{}, deadletter.Options{})
		w.wantMention(err, nameOf(old), nameOf(next), "marks forget queue.work queue.work")

		w.must(ledger.Of(after.DataBus()).ForgetMark(ctx, "queue.work", "queue.work"))
		_, err = deadletter.Of(after).Replay(ctx, after, deadletter.Filter{}, deadletter.Options{})
		w.must(err)
		equal(w, "blobs", w.blobsAfter(pastRetention), 0)
		equal(w, "handled", len(handled.all()), 1)
		w.must(after.Check(ctx).Shared)
	})
}

// plain hides all but the required methods of a transport.
type plain struct{ transport.Transport }

func TestMessagesOfAnotherStoreWait(t *testing.T) {
	for name, wrap := range map[string]func(*memqueue.Transport) transport.Transport{
		"with a list of subscribers": func(broker *memqueue.Transport) transport.Transport { return broker },
		"without":                    func(broker *memqueue.Transport) transport.Transport { return plain{broker} },
	} {
		t.Run(name, func(t *testing.T) {
			simply(t, func(w *world) {
				broker, other := wrap(smallBroker()), memstore.New()
				sender, mistaken := w.openOn(broker, w.store, bus.Config{}), w.openOn(broker, other, bus.Config{})
				otherID, err := ledger.Of(mistaken.DataBus()).Prepare(ctx)
				w.must(err)
				handled := serve[Scan](w, mistaken, scanned, nil)
				w.publishClaimed(sender)
				w.send(sender, claimed(2))
				equal(w, "blobs in the right store", w.blobsAfter(30*time.Hour), 2) // past MaxUnavailable
				rightID, err := ledger.Of(sender.DataBus()).StoreID(ctx)
				w.must(err)
				w.wantMention(mistaken.Health(ctx), rightID, otherID)
				equal(w, "dead letters", handled.Stats().DeadLettered, 0)
				w.send(sender, Scan{N: 3})
				w.after(time.Second)
				equal(w, "handled, of those with no blob", len(handled.all()), 1)

				for _, key := range w.keys("") { // a move to a copy
					blob, err := w.store.Get(ctx, key)
					w.must(err)
					w.must(errors.Join(other.Put(ctx, key, blob, -1), blob.Close()))
				}
				w.after(6 * time.Minute)
				w.must(mistaken.Health(ctx))
				equal(w, "handled", len(handled.all()), 3)
				for _, call := range handled.all() {
					equal(w, "attempt", call.Attempt, 1)
				}
			})
		})
	}
}

func TestBlobsWaitForASubscriberThatHasNotRun(t *testing.T) {
	for name, prepare := range map[string]func(*world, *memqueue.Transport) *bus.Bus{
		"suspected": func(w *world, broker *memqueue.Transport) *bus.Bus {
			return w.openOn(plain{broker}, w.store, bus.Config{NoDeclare: true})
		},
		"listed": func(w *world, broker *memqueue.Transport) *bus.Bus {
			return w.openOn(broker, w.store, bus.Config{NoDeclare: true})
		},
		"added beside one that runs": func(w *world, broker *memqueue.Transport) *bus.Bus {
			serveQueue[Scan](w, w.openOn(broker, w.store, bus.Config{}), "audit", scanned, nil)
			publisher := w.openOn(broker, w.store, bus.Config{NoDeclare: true})
			_, err := publisher.Publish(ctx, "scanned", claimed(1), bus.WithID("one"))
			w.must(err)
			return publisher
		},
	} {
		t.Run(name, func(t *testing.T) {
			simply(t, func(w *world) {
				broker := smallBroker()
				publisher := prepare(w, broker)
				w.must(broker.Declare(ctx, "work", scanned.Topics))
				_, err := publisher.Publish(ctx, "scanned", claimed(1), bus.WithID("one"))
				w.must(errors.Join(err, publisher.Close()))
				equal(w, "blobs before its first run", w.blobsAfter(pastRetention), 1)
				handled := serve[Scan](w, w.openOn(broker, w.store, bus.Config{NoDeclare: true}), scanned, nil)
				equal(w, "blobs after it", w.blobsAfter(pastRetention), 0)
				equal(w, "handled", len(handled.all()), 1)
			})
		})
	}
}

func TestBlobsGoWhereNoEndpointIsExpected(t *testing.T) {
	simply(t, func(w *world) {
		broker := smallBroker()
		w.publishClaimed(w.openOn(plain{broker}, w.store, bus.Config{}))
		w.must(broker.Declare(ctx, "python", scanned.Topics))
		w.publishClaimed(w.openOn(broker, w.store, bus.Config{ForeignQueues: []string{"python"}}))
		w.publishClaimed(w.openOn(plain{broker}, w.store, bus.Config{ForeignTopics: scanned.Topics}))
		equal(w, "blobs", w.blobsAfter(pastRetention), 0)
	})
}

func TestBlobsOfADroppedTopicStayWhileNeeded(t *testing.T) {
	for _, mayList := range []bool{true, false} {
		simply(t, func(w *world) {
			broker, store := smallBroker(), w.store
			b := w.openOn(broker, w.store, bus.Config{})
			serve[Scan](w, b, scanned, nil).stop()
			if mayList { // which needs no event to find the mark
				w.publishClaimed(b)
				serve[Scan](w, b, scanned, nil).stop()
			} else {
				store = blobstore.New(unlisted{w.disk})
				w.publishClaimed(b)
			}
			equal(w, "blobs while it is down", w.blobsAfter(pastRetention), 1)
			serve[Scan](w, w.openOn(broker, store, bus.Config{}), bus.EndpointConfig{}, nil)
			equal(w, "blobs once it has caught up", w.blobsAfter(pastRetention), 0)

			w.must(b.Unsubscribe(ctx, "work", "scanned"))
			w.after(time.Hour)
			equal(w, "marks on the topic", len(w.keys("marks/topic.scanned")), 0)
		})
	}
}

// unlisted is a store for a role that may not list.
type unlisted struct{ blobstore.Driver }

func (unlisted) List(context.Context, string) iter.Seq2[blobstore.Entry, error] {
	return func(yield func(blobstore.Entry, error) bool) { yield(blobstore.Entry{}, blobstore.ErrDenied) }
}

// withCaps is a broker that proves only what its caps say.
type withCaps struct {
	transport.Transport
	caps transport.Caps
}

func (b withCaps) Caps() transport.Caps { return b.caps }

func TestBlobsOfABusyQueueGo(t *testing.T) {
	const perHour, hours = 6, 48
	for name, test := range map[string]struct {
		caps      transport.Caps
		backlog   int
		mostHours int // of blobs that are left
	}{
		"ordered":               {transport.Caps{InArrivalOrder: true}, 3, 8},
		"ordered and behind":    {transport.Caps{InArrivalOrder: true}, 4 * perHour, 26},
		"that forgets in a day": {transport.Caps{MaxRetention: 24 * time.Hour}, 3, 29},
	} {
		t.Run(name, func(t *testing.T) {
			simply(t, func(w *world) {
				b := w.openOn(withCaps{smallBroker(), test.caps}, w.store, bus.Config{})
				for n := range test.backlog {
					w.send(b, claimed(n))
				}
				handled := serve(w, b, bus.EndpointConfig{Concurrency: 1, MaxPrefetch: 1}, func(context.Context, *bus.Message[Scan]) error {
					time.Sleep(time.Hour / perHour)
					return nil
				})
				var left int
				for n := range hours * perHour {
					w.send(b, claimed(n))
					left = w.blobsAfter(time.Hour / perHour)
				}
				if stats := handled.Stats(); left > test.mostHours*perHour || stats.Deferred+stats.DeadLettered > 0 {
					w.Errorf("%d blobs are left, with %+v", left, stats)
				}
				handled.stop()
				w.after(time.Hour)
			})
		})
	}
}

func TestLongLeaseKeepsTheBlobOfAHiddenMessage(t *testing.T) {
	simply(t, func(w *world) {
		broker := memqueue.New(memqueue.Config{MaxMessageSize: 2048, Lease: pastRetention + time.Hour})
		b := w.openOn(broker, w.store, bus.Config{})
		w.send(b, claimed(1))
		crashed, err := broker.OpenReceiver(ctx, "work", 1)
		w.must(err)
		_, err = crashed.Receive(ctx, 1)
		w.must(err)
		serve[Scan](w, b, bus.EndpointConfig{}, nil)
		equal(w, "blobs", w.blobsAfter(pastRetention), 1)
	})
}

// disk takes an object only if there is room for it beside the one that it replaces.
type disk struct {
	blobstore.Driver
	mu   sync.Mutex
	size int64
}

func (d *disk) used() (used int64) {
	for entry := range blobstore.New(d.Driver).Walk(ctx, "") {
		used += entry.Size + 512
	}
	return used
}

func (d *disk) Put(ctx context.Context, key string, r io.Reader, size int64) error {
	data, err := io.ReadAll(r)
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.used()+int64(len(data))+512 > d.size {
		return blobstore.ErrUnavailable
	}
	return d.Driver.Put(ctx, key, bytes.NewReader(data), size)
}

func TestFullStoreEmpties(t *testing.T) {
	simply(t, func(w *world) {
		const sent = 10
		full := &disk{Driver: w.disk, size: 1 << 30}
		b := w.openOn(smallBroker(), blobstore.New(full), bus.Config{})
		for n := range sent {
			w.send(b, claimed(n))
		}
		full.size = full.used()
		_, err := b.Send(ctx, "work", claimed(sent))
		equal(w, "a send is refused", errors.Is(err, bus.ErrUnavailable), true)

		w.after(2 * time.Hour) // so that each message needs a hold
		handled := serve[Scan](w, b, bus.EndpointConfig{}, nil)
		equal(w, "blobs", w.blobsAfter(pastRetention), 0)
		equal(w, "handled", len(handled.all()), sent)
	})
}
