package servicebus_test

import (
	"maps"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	. "github.com/claimbus/claimbus/bus/internal/queuetest" //nolint:revive // the tests' own vocabulary
	"github.com/claimbus/claimbus/bus/internal/wire"
	"github.com/claimbus/claimbus/bus/transport"
)

// event is a message as a bus publishes it.
func event(topic transport.Address, body string) transport.Outgoing {
	m := Message(body)
	m.Headers = wire.State{Topic: topic.Name}.Apply(m.Headers)
	return m
}

// overflow publishes events while the queue is full.
func (f *fixture) overflow(queue, topic transport.Address, events ...transport.Outgoing) {
	f.set(queue, full)
	f.Put(topic, events...)
	f.set(queue, conditions{})
}

func testSetAside(f *fixture) {
	topic := newTopic()
	q := f.Queue(Name(), topic.Name)
	sent := event(topic, "set aside")
	f.overflow(q, topic, sent)

	// The event is in no queue, and must keep its blobs all the same.
	f.wantReady(q, 1)
	f.Put(q, Message("newer"))
	if oldest, err := f.driver.Oldest(f.Ctx, q.Name); !oldest.IsZero() || err != nil {
		f.T.Errorf("Oldest is %v, %v, which passes over the event", oldest, err)
	}
	findings, err := f.driver.Inspect(f.Ctx, q.Name)
	if err != nil || len(findings) != 1 || !strings.HasPrefix(findings[0].Problem, "1 events") {
		f.T.Errorf("got %v, %v", findings, err)
	}
	WantError(f.T, f.driver.Unsubscribe(f.Ctx, q.Name, topic.Name), "holds 1 events")

	r := f.From(q)
	d, other := r.Next(), r.Next()
	if d.ID != sent.ID {
		d, other = other, d
	}
	if string(d.Body) != "set aside" || !maps.Equal(d.Headers, sent.Headers) {
		f.T.Errorf("the event came as %q", d.Envelope)
	}
	Must(f.T, r.Try(transport.Ack, other), r.Try(transport.Extend, d), r.Try(transport.Release, d))
	if again := r.Take(); again.ID != sent.ID {
		f.T.Errorf("got %q after a release", again.Envelope)
	}
	f.wantReady(q, 0)
	Must(f.T, f.driver.Unsubscribe(f.Ctx, q.Name, topic.Name))
}

func testSetAsideFillsTheTopic(f *fixture) {
	topic := newTopic()
	slow, quick := f.Queue(Name(), topic.Name), f.Queue(Name(), topic.Name)
	f.set(slow, full)
	f.set(topic, conditions{FreeBytes: new(1000)})
	f.Put(topic, event(topic, strings.Repeat("a", 1000)))
	WantError(f.T, f.Try(topic, event(topic, "b"))[0], "maximum entity size", transport.ErrUnavailable, transport.ErrOutcomeUnknown)

	f.From(slow).Take() // though its queue is still full
	f.Put(topic, event(topic, "b"))
	f.wantReady(quick, 2)
}

func testSetAsideWhileRunning(f *fixture) {
	topic := newTopic()
	q := f.createQueue(admin.QueueProperties{Status: new(admin.EntityStatusSendDisabled)})
	r := f.From(f.Queue(q.Name, topic.Name))
	received := make(chan []*transport.Delivery)
	go func() {
		ds, _ := r.Receive(f.Ctx, 1)
		received <- ds
	}()
	f.Put(topic, event(topic, "a"))
	if ds := <-received; len(ds) != 1 {
		f.T.Error("a receiver that was waiting on the queue never got the event")
	}
}

func testSetAsideWithNoDeclare(f *fixture) {
	// One that may list finds any subscription, whatever its name.
	topic, q := f.createTopic(admin.TopicProperties{}), f.Queue(Name())
	f.createSubscription(topic, "made-in-advance", admin.SubscriptionProperties{ForwardTo: f.forwardingTo(q)})
	f.overflow(q, topic, Message("a"))
	lister := f.as("Manage")
	lister.wantReady(q, 1)
	lister.From(q).Take()
	lister.wantReady(q, 0)

	// One that may only listen goes by the topics of the events that it gets.
	topic = newTopic()
	q = f.Queue(Name(), topic.Name)
	f.Put(topic, event(topic, "queued"))
	f.overflow(q, topic, event(topic, "set aside"))
	r := f.as("Send-Listen").From(q)
	r.Take()
	r.Take()
	f.wantReady(q, 0)

	// One with rights on its queue alone works as if there were no topics.
	confined := f.as("Manage~" + q.Name)
	f.Put(topic, event(topic, "a"))
	confined.From(q).Take()
	confined.wantReady(q, 0)
}

func testDisabledSubscription(f *fixture) {
	topic, q := f.createTopic(admin.TopicProperties{}), transport.Address{Name: Name()}
	f.Queue(q.Name)
	f.createSubscription(topic, q.Name, admin.SubscriptionProperties{ForwardTo: f.forwardingTo(q), Status: new(admin.EntityStatusReceiveDisabled)})
	f.Queue(q.Name, topic.Name)
	f.Put(topic, Message("a"))
	f.wantReady(q, 1)
}

// A queue that was made with Azure's defaults gives up after ten deliveries.
func testAzuresOwnDeadLetters(f *fixture) {
	q := f.createQueue(admin.QueueProperties{})
	f.Put(q, Message("a"))
	r := f.From(q)
	for range 10 {
		Must(f.T, r.Try(transport.Release, r.Next()))
	}
	f.Put(q, Message("newer"))
	if d := r.Take(); string(d.Body) != "newer" {
		f.T.Errorf("got %q", d.Body)
	}
	f.wantReady(q, 1)
}
