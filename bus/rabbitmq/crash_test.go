package rabbitmq_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/blobstore/memstore"
	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// brokerSaves is how long RabbitMQ may take to save a new queue.
const brokerSaves = time.Second

func delayQueueOf(queue string, step time.Duration) transport.Address {
	return transport.Address{Name: fmt.Sprintf("%s.claimbus-delay.%.0fs", queue, step.Seconds())}
}

// declareDelayQueue does what another process does for its first retry.
func (f *fixture) declareDelayQueue(ch *amqp.Channel, queue string, step time.Duration) {
	f.Helper()
	_, err := ch.QueueDeclare(delayQueueOf(queue, step).Name, true, false, false, false, amqp.Table{
		"x-queue-type": "quorum", "x-message-ttl": step.Milliseconds(), "x-overflow": "reject-publish",
		"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue, "x-dead-letter-strategy": "at-least-once",
	})
	f.must(err)
}

// testNewQueues checks that nothing relies on a queue that another process has
// just created. A slow machine can only make it pass.
func testNewQueues(f *fixture) {
	ch, quorum := f.foreign(), amqp.Table{"x-queue-type": "quorum"}
	outlastsSaving := func(what string, createAndUse func()) {
		began := time.Now()
		if createAndUse(); time.Since(began) < brokerSaves {
			f.Errorf("%s succeeded after %v", what, time.Since(began))
		}
	}
	tr := f.open()
	var q transport.Address
	outlastsSaving("a send", func() {
		q = f.foreignQueue(ch, quorum)
		f.must(send(f.ctx, tr, q, message(1))...)
	})
	outlastsSaving("a delayed send", func() {
		f.declareDelayQueue(ch, q.Name, time.Hour)
		f.must(send(f.ctx, tr, q, delayed(time.Hour))...)
	})
	outlastsSaving("a subscription", func() {
		f.must(tr.Declare(f.ctx, f.foreignQueue(ch, quorum).Name, []string{uniqueName()}))
	})
	topic := transport.Address{Name: uniqueName(), Topic: true}
	f.wantUnheard(f.ctx, tr, topic)
	outlastsSaving("a publish", func() {
		f.must(ch.QueueBind(f.foreignQueue(ch, quorum).Name, "", topic.Name, false, nil))
		f.must(send(f.ctx, tr, topic, message(1))...)
	})

	f.must(f.open().Remove(f.ctx, q.Name))
	f.wantError(send(f.ctx, tr, q, message(1))[0], transport.ErrNoRoute)
	outlastsSaving("a send to a queue that came back", func() {
		_, err := ch.QueueDeclare(q.Name, true, false, false, false, quorum)
		f.must(err)
		f.must(send(f.ctx, tr, q, message(1))...)
	})
	trusting := f.with(func(u *url.URL) { u.RawQuery = "trust_new_queues=true" }).open()
	outlastsSaving("a trusting send to a queue of its own making", func() {
		f.must(send(f.ctx, trusting, q, delayed(time.Minute))...)
	})
	f.must(tr.Remove(f.ctx, q.Name))
}

func TestCrashes(t *testing.T) {
	t.Parallel()
	broker := testsvc.StartRabbitMQ(t)
	t.Run("JustAfterRetries", func(t *testing.T) { testCrashJustAfterRetries(newFixture(t, broker.URL), broker) })
	t.Run("OrderAfterRestart", func(t *testing.T) { testOrderAfterRestart(newFixture(t, broker.URL), broker) })
	together(t, broker.URL, map[string]func(*fixture){
		"DeadDelayQueue":    func(f *fixture) { testDeadDelayQueue(f, broker) },
		"StoppedDelayQueue": func(f *fixture) { testStoppedDelayQueue(f, broker) },
		"DeadForASender":    func(f *fixture) { testDeadForASender(f, broker) },
		"DeadQueue":         func(f *fixture) { testDeadQueue(f, broker) },
	})
}

// testCrashJustAfterRetries kills the broker while the delay queue is unsaved.
func testCrashJustAfterRetries(f *fixture, broker *testsvc.RabbitMQ) {
	const count = 100
	queue, store := uniqueName(), memstore.New()
	var arrived, handled atomic.Int64
	var failed, seen sync.Map
	fail := make(chan struct{})
	handle := func(ctx context.Context, m *bus.Message[order]) error {
		if _, again := failed.LoadOrStore(m.Body.Number, true); !again {
			arrived.Add(1)
			select {
			case <-fail:
			case <-ctx.Done():
			}
			return errors.New("failed on purpose")
		}
		if _, again := seen.LoadOrStore(m.Body.Number, true); !again {
			handled.Add(1)
		}
		return nil
	}
	var s *service
	for range 2 {
		s = f.serviceWith(bus.Config{Store: store})
		s.run(queue, bus.EndpointConfig{Concurrency: count, Backoff: []time.Duration{5 * time.Second}}, handle)
	}
	for n := range int64(count) {
		_, err := s.bus.Send(f.ctx, queue, order{Number: n})
		f.must(err)
	}
	f.eventually("all are in hand", func() bool { return arrived.Load() >= count })

	f.declareDelayQueue(f.foreign(), queue, 4*time.Second)
	close(fail)
	time.Sleep(200 * time.Millisecond) // for the retries to be confirmed
	broker.Restart()
	f.Cleanup(func() { f.Logf("%d of %d were handled", handled.Load(), count) })
	f.eventually("all are handled", func() bool { return handled.Load() == count })
	s.expectNoDeadLetters()
}

func testDeadDelayQueue(f *fixture, broker *testsvc.RabbitMQ) {
	tr, ch := f.open(), f.foreign()
	q := f.queue(tr)
	// The shortest step has only longer ones to stand in for it.
	var dead []string
	for _, step := range []time.Duration{time.Second, 4 * time.Second} {
		f.declareDelayQueue(ch, q.Name, step)
		dead = append(dead, delayQueueOf(q.Name, step).Name)
	}
	broker.LoseQueues(f, dead...)
	namesBoth := func(text string) bool { return strings.Contains(text, dead[0]) && strings.Contains(text, dead[1]) }

	var inspecting sync.WaitGroup
	doctor := f.open()
	inspecting.Go(func() {
		found, err := doctor.Inspect(f.ctx, q.Name)
		var drops string
		for _, finding := range found {
			if finding.DropsData {
				drops += finding.Problem
			}
		}
		if err != nil || !namesBoth(drops) {
			f.Errorf("Inspect gave %v, %v", found, err)
		}
	})
	defer inspecting.Wait()

	r := f.receiver(tr, q, 10)
	for range 2 { // while finding out, and once it is known
		msgs := []transport.Outgoing{delayed(time.Second), message(1), delayed(5 * time.Second)}
		f.must(send(f.ctx, tr, q, msgs...)...)
		missing := map[string]bool{msgs[0].ID: true, msgs[1].ID: true, msgs[2].ID: true}
		for len(missing) > 0 {
			delete(missing, f.receive(r, 1)[0].ID)
		}
	}
	f.must(tr.Ping(f.ctx))
	err := tr.Warning()
	if f.wantError(err, transport.ErrUnavailable); !namesBoth(err.Error()) {
		f.Errorf("Warning gave %v", err)
	}

	inspecting.Wait()
	var deleting sync.WaitGroup
	for _, name := range dead {
		ch := f.foreign()
		deleting.Go(func() { _, _ = ch.QueueDelete(name, false, false, false) })
	}
	deleting.Wait()
	f.eventually("deleting them ends the trouble", func() bool { return tr.Warning() == nil })
	f.must(send(f.ctx, tr, q, delayed(4*time.Second))...)
	_, err = tr.Ready(f.ctx, dead[1])
	f.must(err)
}

// A delay queue that is down for a while keeps its messages, and is used again.
func testStoppedDelayQueue(f *fixture, broker *testsvc.RabbitMQ) {
	q := f.queue(f.open())
	hour := delayQueueOf(q.Name, time.Hour)
	f.must(send(f.ctx, f.open(), q, delayed(time.Hour))...)
	restart := broker.StopQueue(f, hour.Name)

	tr := f.open()
	f.must(send(f.ctx, tr, q, delayed(time.Hour))...)
	f.awaitReady(tr, delayQueueOf(q.Name, 10*time.Minute), 1)
	f.must(tr.Ping(f.ctx))
	f.wantError(tr.Warning(), transport.ErrUnavailable)

	restart()
	f.eventually("it answers again", func() bool { return tr.Warning() == nil })
	f.must(send(f.ctx, tr, q, delayed(time.Hour))...)
	f.awaitReady(tr, hour, 2)
}

// A sender that may not read cannot probe a queue.
func testDeadForASender(f *fixture, broker *testsvc.RabbitMQ) {
	tr, ch := f.open(), f.foreign()
	q := f.queue(tr)
	f.declareDelayQueue(ch, q.Name, time.Second)
	f.declareDelayQueue(ch, q.Name, 2*time.Second)
	broker.LoseQueues(f, delayQueueOf(q.Name, 2*time.Second).Name)

	sender := f.as(broker.AddDocumentedUsers(f)["Sender with `NoDeclare`"]).open()
	f.must(send(f.ctx, sender, q, noDeclare(delayed(2*time.Second))...)...)
	f.receive(f.receiver(tr, q, 1), 1)
}

func testDeadQueue(f *fixture, broker *testsvc.RabbitMQ) {
	tr := f.open()
	q := transport.Address{Name: uniqueName()}
	f.must(tr.Declare(f.ctx, q.Name, nil))
	broker.LoseQueues(f, q.Name)
	var sends sync.WaitGroup
	defer sends.Wait()
	sender := f.open()
	sending, giveUp := context.WithCancel(f.ctx)
	sends.Go(func() {
		if err := send(sending, sender, q, message(1))[0]; err == nil || !strings.Contains(err.Error(), "does not answer") {
			f.Errorf("the send gave %v", err)
		}
	})
	_, receiving := tr.OpenReceiver(f.ctx, q.Name, 1)
	_, counting := tr.Ready(f.ctx, q.Name)
	f.eventually("a sender notices", func() bool { return sender.Ping(f.ctx) != nil })
	giveUp()
	for _, err := range []error{receiving, counting, tr.Ping(f.ctx)} {
		if f.wantError(err, transport.ErrUnavailable); !strings.Contains(err.Error(), q.Name) {
			f.Errorf("the error does not name the queue: %v", err)
		}
	}
}

func testInspectDelayQueues(f *fixture) {
	tr, ch := f.open(), f.foreign()
	q := f.queue(tr)
	f.declareDelayQueue(ch, q.Name, time.Minute)
	wrong := delayQueueOf(q.Name, time.Hour).Name
	_, err := ch.QueueDeclare(wrong, true, false, false, false, amqp.Table{"x-message-ttl": time.Hour.Milliseconds()})
	f.must(err)
	found, err := tr.Inspect(f.ctx, q.Name)
	f.must(err)
	if text := fmt.Sprint(found); !strings.Contains(text, wrong) || strings.Count(text, "delay queue") != 1 {
		f.Errorf("found %v", found)
	}
}
