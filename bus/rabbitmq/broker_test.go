package rabbitmq_test

import (
	"errors"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/bus/transport/transporttest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func runSuite(t *testing.T, brokerURL string) {
	t.Run("Suite", func(t *testing.T) {
		transporttest.Run(t, func(t *testing.T) transport.Transport { return newFixture(t, brokerURL).open() })
	})
}

func TestBroker(t *testing.T) {
	t.Parallel()
	brokerURL := testsvc.RabbitMQURL(t)
	runSuite(t, brokerURL)
	together(t, brokerURL, driverTests())
}

func driverTests() map[string]func(*fixture) {
	return map[string]func(*fixture){
		"OthersReadOurMessages":   testOthersReadOurMessages,
		"WeReadTheirMessages":     testWeReadTheirMessages,
		"ExistingResources":       testExistingResources,
		"NoSubscriber":            testNoSubscriber,
		"Unsubscribe":             testUnsubscribe,
		"NewQueues":               testNewQueues,
		"AnswersOtherSoftware":    testAnswersOtherSoftware,
		"AsksOtherSoftware":       testAsksOtherSoftware,
		"ReplyQueueExpires":       testReplyQueueExpires,
		"ReplyOutlastsConnection": testReplyOutlastsConnection,
		"Properties":              testProperties,
		"CancelledConsumer":       testCancelledConsumer,
		"StreamIsRefused":         testStreamIsRefused,
		"RefusedConsumerTimeout":  testRefusedConsumerTimeout,
		"InspectDelayQueues":      testInspectDelayQueues,
		"FullQueue":               testFullQueue,
		"DeletedQueue":            testDeletedQueue,
		"DelayQueues":             testDelayQueues,
		"LongNames":               testLongNames,
		"Inspect":                 testInspect,
		"WrongLogin":              testWrongLogin,
		"SettlingOutOfOrder":      testSettlingOutOfOrder,
		"DeliveryCount":           testDeliveryCount,
		"PrefetchChanges":         testPrefetchChanges,
		"OneWriteForABatch":       testOneWriteForABatch,
		"Outage":                  testOutage,
		"CutDuringLogin":          testCutDuringLogin,
		"SilentNetwork":           testSilentNetwork,
		"BlockedWrite":            testBlockedWrite,
		"StaleAcknowledgement":    testStaleAcknowledgement,
		"RedeliveryOrder":         testRedeliveryOrder,
		"OrderAfterTakeovers":     testOrderAfterTakeovers,
		"OrderAfterBusyTakeovers": testOrderAfterBusyTakeovers,
		"OneOrderedConsumer":      testOneOrderedConsumer,
		"OrderWhileStopping":      testOrderWhileStopping,
		"UnorderedRival":          testUnorderedRival,
		"OrderSetUp":              testOrderSetUp,
		"SecondGreeting":          testSecondGreeting,
	}
}

func testOthersReadOurMessages(f *fixture) {
	tr := f.open()
	q := f.queue(tr)
	e := transport.Envelope{ID: "7", Type: "Scan", ContentType: "application/json", Headers: map[string]string{"tenant": "é"}, Body: []byte("{}")}
	f.must(send(f.ctx, tr, q, transport.Outgoing{Envelope: e})...)
	d, _, err := f.foreign().Get(q.Name, true)
	f.must(err)
	if d.MessageId != "7" || d.Type != "Scan" || d.ContentType != e.ContentType || d.Headers["tenant"] != "é" ||
		string(d.Body) != "{}" || d.DeliveryMode != amqp.Persistent {
		f.Errorf("got %+v", d)
	}
}

func testWeReadTheirMessages(f *fixture) {
	tr, ch := f.open(), f.foreign()
	q := f.queue(tr)
	f.must(ch.Publish("", q.Name, false, false, amqp.Publishing{Body: []byte("hello"), Headers: amqp.Table{
		"int": int64(-1 << 40), "bool": true, "float": 1.5, "bytes": []byte("raw"), "none": nil, "time": time.Unix(86400, 0),
		"decimal": amqp.Decimal{Scale: 2, Value: 1205}, "table": amqp.Table{"a": []any{int32(1), "b"}},
	}}))
	cut := transport.Frame(&transport.Envelope{Body: []byte("whole")})[:12]
	f.must(ch.Publish("", q.Name, false, false, amqp.Publishing{MessageId: "cut", ContentType: "application/vnd.claimbus.frame", Body: cut}))

	ds := f.receive(f.receiver(tr, q, 2), 2)
	want := map[string]string{
		"int": "-1099511627776", "bool": "true", "float": "1.5", "bytes": "raw", "none": "", "time": "1970-01-02T00:00:00Z",
		"decimal": "12.05", "table": `{"a":[1,"b"]}`,
	}
	if d := ds[0]; string(d.Body) != "hello" || !maps.Equal(d.Headers, want) {
		f.Errorf("got %+v", d.Envelope)
	}
	if d := ds[1]; d.Malformed == nil || d.ID != "cut" || !slices.Equal(d.Body, cut) {
		f.Errorf("a damaged frame gave %+v", d)
	}
}

func testExistingResources(f *fixture) {
	tr, ch := f.open(), f.foreign()
	for exchangeType, args := range map[string]amqp.Table{
		"direct": {"x-queue-type": "classic", "x-max-priority": int32(5)},
		"topic":  {"x-queue-type": "quorum"},
	} {
		q, topic := f.foreignQueue(ch, args), transport.Address{Name: uniqueName(), Topic: true}
		f.must(ch.ExchangeDeclare(topic.Name, exchangeType, true, true, false, false, nil))
		f.must(tr.Declare(f.ctx, q.Name, []string{topic.Name}))
		f.must(send(f.ctx, tr, topic, message(1))...)
		f.must(send(f.ctx, tr, q, message(1), delayed(time.Second))...)
		f.receive(f.receiver(tr, q, 3), 3)
		f.must(tr.Remove(f.ctx, q.Name))
	}
	f.must(send(f.ctx, tr, f.foreignQueue(ch, amqp.Table{"x-queue-type": "stream"}), message(1))...)
}

func testFullQueue(f *fixture) {
	q := f.foreignQueue(f.foreign(), amqp.Table{"x-queue-type": "classic", "x-max-length": int32(1), "x-overflow": "reject-publish"})
	errs := send(f.ctx, f.open(), q, messages(2)...)
	if errs[0] != nil || !errors.Is(errs[1], transport.ErrUnavailable) {
		f.Errorf("got %v", errs)
	}
}

func testDeletedQueue(f *fixture) {
	tr := f.open()
	q := f.queue(tr)
	r := f.receiver(tr, q, 1)
	f.must(tr.Remove(f.ctx, q.Name))
	_, err := r.Receive(f.ctx, 1)
	f.wantError(err, transport.ErrUnavailable)
	_, err = tr.Ready(f.ctx, q.Name)
	f.wantError(err, transport.ErrNoRoute)
}

func testDelayQueues(f *fixture) {
	tr := f.open()
	q := f.queue(tr)
	errs := send(f.ctx, tr, q, noDeclare(delayed(time.Minute), message(1))...)
	f.wantError(errs[0], errors.ErrUnsupported)
	f.must(errs[1])
	f.must(send(f.ctx, tr, q, delayed(time.Hour))...)
	f.must(send(f.ctx, tr, q, noDeclare(delayed(90*time.Minute))...)...)

	plan, err := tr.Topology(q.Name, nil)
	f.must(err)
	hour := slices.IndexFunc(plan, func(r transport.Resource) bool { return r.Settings["x-message-ttl"] == "3600000" })
	f.awaitReady(tr, transport.Address{Name: plan[hour].Name}, 2)

	f.must(tr.Remove(f.ctx, q.Name))
	_, err = tr.Ready(f.ctx, plan[hour].Name)
	f.wantError(err, transport.ErrNoRoute)
	f.wantError(send(f.ctx, tr, q, delayed(time.Hour))[0], transport.ErrNoRoute)
	f.wantError(send(f.ctx, tr, q, noDeclare(delayed(time.Hour))...)[0], transport.ErrNoRoute)
}

func testLongNames(f *fixture) {
	tr := f.open()
	for _, padding := range []string{strings.Repeat("x", 238), strings.Repeat("é", 55)} {
		q := transport.Address{Name: uniqueName() + padding}
		f.must(tr.Declare(f.ctx, q.Name, nil))
		f.must(send(f.ctx, tr, q, delayed(time.Second))...)
		f.receive(f.receiver(tr, q, 1), 1)
		f.must(tr.Remove(f.ctx, q.Name))
	}

	for _, name := range []string{"", strings.Repeat("x", 256), strings.Repeat("é", 110), "a\nb", "\xff"} {
		err := send(f.ctx, tr, transport.Address{Name: name}, message(1))[0]
		if err == nil || errors.Is(err, transport.ErrUnavailable) || tr.Declare(f.ctx, "q", []string{name}) == nil {
			f.Errorf("name %q: %v", name, err)
		}
	}
}

func testInspect(f *fixture) {
	tr, ch := f.open(), f.foreign()
	for _, c := range []struct {
		q     transport.Address
		drops []string
	}{
		{f.queue(tr), nil},
		{f.foreignQueue(ch, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(3)}), []string{"after 3 redeliveries"}},
		{f.foreignQueue(ch, amqp.Table{"x-message-ttl": int32(5000), "x-max-length": int32(9)}), []string{"after 5000 ms", "when it is full"}},
		{f.foreignQueue(ch, amqp.Table{"x-max-length": int32(9), "x-overflow": "reject-publish", "x-single-active-consumer": true}), nil},
		{f.foreignQueue(ch, amqp.Table{"x-message-ttl": int32(5000), "x-dead-letter-exchange": ""}), nil},
		{f.foreignQueue(ch, amqp.Table{"x-queue-type": "stream"}), []string{"stream"}},
	} {
		found, err := tr.Inspect(f.ctx, c.q.Name)
		f.must(err)
		var drops []string
		for _, finding := range found {
			if finding.DropsData || strings.Contains(finding.Problem, "could not be read") {
				drops = append(drops, finding.Problem)
			}
		}
		if !slices.EqualFunc(drops, c.drops, strings.Contains) {
			f.Errorf("found %q, want %q", drops, c.drops)
		}
	}
	_, err := tr.Inspect(f.ctx, uniqueName())
	f.wantError(err, transport.ErrNoRoute)
}

func testWrongLogin(f *fixture) {
	err := f.with(func(u *url.URL) { u.User = url.UserPassword(u.User.Username(), "hunter2") }).open().Ping(f.ctx)
	if f.wantError(err, transport.ErrDenied); strings.Contains(err.Error(), "hunter2") {
		f.Errorf("the password is in %q", err)
	}
	f.wantError(f.with(func(u *url.URL) { u.Path = "/" + uniqueName() }).open().Ping(f.ctx), transport.ErrDenied)
}

// An acknowledgement of a range must never cover a message still being handled.
func testSettlingOutOfOrder(f *fixture) {
	tr := f.open()
	q := f.queue(tr)
	f.must(send(f.ctx, tr, q, messages(10)...)...)
	r := f.receiver(tr, q, 10)
	d := f.receive(r, 10)
	f.must(f.settle(r, transport.Ack, d[2], d[8]))
	f.must(f.settle(r, transport.Ack, d[5], d[1], d[0], d[3]))
	f.must(f.settle(r, transport.Ack, d[7]))
	f.wantError(f.settle(r, transport.Ack, d[7]), transport.ErrLeaseLost)
	f.must(f.settle(r, transport.Extend, d[4]), r.Close())

	f.awaitReady(tr, q, 3)
	for _, back := range f.receive(f.receiver(tr, q, 10), 3) {
		if !slices.Contains([]string{d[4].ID, d[6].ID, d[9].ID}, back.ID) {
			f.Errorf("acknowledged message %s came back", back.ID)
		}
	}
}

func testPrefetchChanges(f *fixture) {
	const total = 2000
	tr := f.open()
	q := f.queue(tr)
	for batch := range slices.Chunk(messages(total), 250) {
		f.must(send(f.ctx, tr, q, batch...)...)
	}
	r := f.receiver(tr, q, 16)
	seen := map[string]bool{}
	for round := 0; len(seen) < total; round++ {
		ds, err := r.Receive(f.ctx, 40)
		f.must(err, f.settle(r, transport.Ack, ds...))
		for _, d := range ds {
			if seen[d.ID] {
				f.Fatalf("message %s came again", d.ID)
			}
			seen[d.ID] = true
		}
		if round%5 == 0 {
			f.must(r.(transport.Pusher).SetPrefetch(f.ctx, 0))
		}
		f.must(r.(transport.Pusher).SetPrefetch(f.ctx, 16<<(round%3)))
	}
}

type countingConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countingConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func testOneWriteForABatch(f *fixture) {
	var writes atomic.Int64
	tr := f.openOver(func(conn net.Conn) net.Conn { return countingConn{conn, &writes} })

	q := f.queue(f.open())
	f.must(send(f.ctx, tr, q, message(10))...)
	writes.Store(0)
	f.must(send(f.ctx, tr, q, messages(200)...)...)
	if n := writes.Load(); n > 2 { // one may be a heartbeat
		f.Errorf("a batch took %d writes", n)
	}
}

func testDeliveryCount(f *fixture) {
	tr := f.open()
	q := f.queue(tr)
	f.must(send(f.ctx, tr, q, message(1))...)
	for want := 1; want <= 3; want++ {
		r := f.receiver(tr, q, 1)
		if got := f.receive(r, 1)[0].Deliveries; got != want {
			f.Errorf("delivery %d is counted as %d", want, got)
		}
		f.must(r.Close())
	}
}
