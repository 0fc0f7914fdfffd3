package main

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// mix says which version plays each role.
type mix struct {
	sender   *version
	consumer *version // also relays the outbox
	// successor is the version that consumer is not. It takes over the retries.
	successor *version
	janitor   *version // also lists and replays dead letters
	encrypted bool
}

func (m mix) String() string {
	return fmt.Sprintf("sender-%s.consumer-%s.janitor-%s.encrypted-%t", m.sender.name, m.consumer.name, m.janitor.name, m.encrypted)
}

func TestBesideTheRelease(t *testing.T) {
	released, current := startReleased(t), startCurrent(t)
	both := []*version{released, current}
	var all, crossed []mix
	for _, sender := range both {
		for i, consumer := range both {
			for _, janitor := range both {
				for _, encrypted := range []bool{false, true} {
					m := mix{sender, consumer, both[1-i], janitor, encrypted}
					all = append(all, m)
					if sender != consumer && janitor != consumer && !encrypted {
						crossed = append(crossed, m)
					}
				}
			}
		}
	}
	if os.Getenv("CLAIMBUS_TEST_FULL") == "1" {
		crossed = all
	}

	run := func(t *testing.T, broker string, mixes []mix) {
		// These mostly wait, so they are not held to the limit of t.Parallel.
		var running sync.WaitGroup
		for _, m := range mixes {
			running.Go(func() { t.Run(m.String(), func(t *testing.T) { m.run(newTrial(t, broker, m.encrypted)) }) })
		}
		running.Go(func() { t.Run("at-once", func(t *testing.T) { atOnce(newTrial(t, broker, false), released, current) }) })
		running.Wait()
	}
	t.Run("SQLite", func(t *testing.T) { run(t, "", all) })
	t.Run("RabbitMQ", func(t *testing.T) { run(t, testsvc.StartRabbitMQ(t).URL, crossed) })
}

const day = 24 * time.Hour

// run takes messages through their whole life, and hands them from one version
// to another at each step.
func (m mix) run(t *trial) {
	var (
		plain = slices.Concat(
			messages(orders, command, succeeds, forms...),
			messages(news, event, succeeds, small, stream),
			messages(orders, batch, succeeds, property),
			messages(orders, delayed, succeeds, stream),
		)
		bills    = messages(billing, viaOutbox, succeeds, small, stream)
		retries  = slices.Concat(messages(orders, command, retried, small, stream), messages(news, event, retried, property))
		dead     = slices.Concat(messages(orders, command, dies, small, stream), messages(news, event, dies, property))
		archived = messages(orders, command, dies, wholeBody)
		letters  = slices.Concat(dead, archived)
		all      = slices.Concat(plain, bills, retries, letters)
	)
	t.call(m.consumer, "Install", Request{})
	t.call(m.sender, "Send", Request{Messages: slices.Concat(all, messages(litter, command, succeeds, stream))})

	// Long past their retention, marks keep the blobs in queues and in the outbox.
	if n := t.call(m.janitor, "Sweep", Request{Ahead: 60 * day}).Count; n != 1 {
		t.Fatalf("the janitor deleted %d blobs, want only the one that has no reader", n)
	}

	stop := t.start(m.consumer, false)
	t.awaitDeliveries(all, m.consumer)
	t.await(time.Second, func() (missing []string) {
		stored := t.call(m.janitor, "Letters", Request{}).IDs
		for _, letter := range letters {
			for range letter.queues() {
				if i := slices.Index(stored, letter.ID); i >= 0 {
					stored = slices.Delete(stored, i, i+1)
				} else {
					missing = append(missing, "the letter of "+letter.ID)
				}
			}
		}
		return missing
	})
	stop()

	// The other version gets the retries, and repeats of what the inbox has seen.
	t.call(m.janitor, "Sweep", Request{Ahead: 60 * day})
	t.call(m.sender, "Send", Request{Messages: bills})
	stop = t.start(m.successor, true)
	t.awaitDeliveries(slices.Concat(retries, bills), m.successor)
	stop()
	t.wantInvoices(bills)

	// With the marks gone, only letters keep blobs.
	if n := t.call(m.sender, "Archive", Request{IDs: ids(archived)}).Count; n != len(archived) {
		t.Fatalf("archived %d letters, want %d", n, len(archived))
	}
	t.forgetMarks()
	if t.call(m.janitor, "Sweep", Request{Ahead: 20 * day}).Count == 0 {
		t.Error("the janitor kept the blobs of messages that were handled")
	}
	t.call(m.janitor, "Replay", Request{IDs: ids(letters)})
	stop = t.start(m.consumer, true)
	t.awaitDeliveries(letters, m.consumer)
	stop()

	t.wantHandled(all)
}

// atOnce has both versions send, relay, consume and sweep at the same time, at a
// site that the release has set up.
func atOnce(t *trial, released, current *version) {
	t.call(released, "Install", Request{})
	stopReleased, stopCurrent := t.start(released, true), t.start(current, true)
	var all, allBills []Message
	for round, v := range []*version{released, current, released, current} {
		sent := slices.Concat(
			messages(orders, command, succeeds, forms...),
			messages(news, event, succeeds, forms...),
			messages(billing, viaOutbox, succeeds, forms...),
		)
		for i := range sent {
			sent[i].ID += fmt.Sprint("-", round)
		}
		// Each version repeats the bills of the one before.
		t.call(v, "Send", Request{Messages: slices.Concat(allBills, sent)})
		t.call(v, "Sweep", Request{Ahead: 60 * day})
		all = append(all, sent...)
		allBills = append(allBills, sent[2*len(forms):]...)
	}
	t.awaitDeliveries(all, released, current)
	stopReleased()
	stopCurrent()
	t.wantHandled(all)
	t.wantInvoices(allBills)
}
