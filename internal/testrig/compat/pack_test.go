package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/codec/encrypt"
)

// heldBroker takes nothing until it is opened, so that sends wait together.
type heldBroker struct {
	transport.Transport
	opened chan struct{}
}

func (h heldBroker) Caps() transport.Caps {
	caps := h.Transport.Caps()
	caps.Concurrency = 1
	caps.MaxBatch = 1
	return caps
}

func (h heldBroker) Send(ctx context.Context, to transport.Address, msgs []transport.Outgoing, errs []error) {
	<-h.opened
	h.Transport.Send(ctx, to, msgs, errs)
}

// sendPacks sends commands and events with this checkout. All but the first of
// each kind share a pack.
func (t *trial) sendPacks() (sent []Message) {
	ctx := t.Context()
	broker, err := transport.Open(ctx, t.site.Broker)
	must(t.T, err)
	defer broker.Close()
	held := heldBroker{broker, make(chan struct{})}
	config := bus.Config{Transport: held, StoreURL: t.site.store(), MaxMessageSize: 4 << 10, Pack: []string{t.site.name(orders), t.site.name(news)}}
	if t.site.Encrypted {
		keys, err := encrypt.Load(t.site.keys())
		must(t.T, err)
		config.Cipher = keys
	}
	b, err := bus.Open(ctx, config)
	must(t.T, err)
	for n := range 5 {
		c := Message{ID: fmt.Sprint("command-", n), To: orders, Route: command, Form: small, Fate: succeeds}
		e := Message{ID: fmt.Sprint("event-", n), To: news, Route: event, Form: small, Fate: succeeds}
		b.SendAsync(ctx, t.site.name(c.To), c.parcel(), bus.WithID(c.ID), bus.WithHeader(header, headerValue))
		b.PublishAsync(ctx, t.site.name(e.To), e.parcel(), bus.WithID(e.ID), bus.WithHeader(header, headerValue))
		sent = append(sent, c, e)
	}
	close(held.opened)
	must(t.T, b.Close())
	if packed := b.Stats().Packed; packed < 8 {
		t.Fatalf("only %d messages were packed", packed)
	}
	return sent
}

// A pack of commands comes to orders, and one of events to orders and to audit.
const leastPackDeliveries = 3

func TestTheReleaseKeepsPacksForNewCode(t *testing.T) {
	released, current := startReleased(t), startCurrent(t)
	for _, encrypted := range []bool{false, true} {
		t.Run(fmt.Sprint("sent-again.encrypted-", encrypted), func(test *testing.T) {
			test.Parallel()
			t := newTrial(test, "", encrypted)
			t.call(released, "Install", Request{})
			sent := t.sendPacks()

			stop := t.start(released, true)
			t.await(50*time.Millisecond, func() []string {
				log, _ := os.ReadFile(t.site.log())
				if strings.Count(string(log), "message format 2: written by a newer version") < leastPackDeliveries {
					return []string{"a retry of each pack"}
				}
				return nil
			})
			stop()
			if letters := t.call(released, "Letters", Request{}).IDs; len(letters) > 0 {
				t.Errorf("dead letters: %q", letters)
			}
			t.finishWith(current, sent)
		})
		t.Run(fmt.Sprint("dead.encrypted-", encrypted), func(test *testing.T) {
			test.Parallel()
			t := newTrial(test, "", encrypted)
			t.site.MaxUnavailable = time.Millisecond
			t.call(released, "Install", Request{})
			sent := t.sendPacks()

			stop := t.start(released, true)
			t.await(100*time.Millisecond, func() []string {
				if len(t.call(released, "Letters", Request{}).IDs) < leastPackDeliveries {
					return []string{"a letter of each pack"}
				}
				return nil
			})
			stop()
			t.call(released, "Replay", Request{})
			t.finishWith(current, sent)
		})
	}
}

// finishWith has a version handle whatever of the messages is not handled yet.
func (t *trial) finishWith(v *version, messages []Message) {
	t.Helper()
	var left []Message
	for _, m := range messages {
		handled := 0
		for _, d := range t.deliveries {
			if d.Name == m.ID {
				handled++
			}
		}
		if handled == 0 {
			left = append(left, m)
		}
	}
	if len(left) < 8 {
		t.Fatalf("the release handled packed messages: %+v", t.deliveries)
	}
	stop := t.start(v, true)
	t.awaitDeliveries(left, v)
	stop()
	t.wantHandled(left)
}
