package kafka

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/faultproxy"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func isFull() bool { return os.Getenv("CLAIMBUS_TEST_FULL") != "" }

func TestOutages(t *testing.T) {
	var proxy *faultproxy.Proxy
	broker := testsvc.StartProxiedKafkaCluster(t, 1, func(address string) string {
		proxy = faultproxy.Start(t, address)
		return proxy.Address()
	}, "offset.metadata.max.bytes=100")[0]
	t.Run("ShortNotes", func(t *testing.T) { testShortNotes(newFixture(t, broker)) })
	t.Run("Cuts", func(t *testing.T) { testCuts(newFixture(t, broker), proxy) })
	t.Run("SilentNetwork", func(t *testing.T) { testSilentNetwork(newFixture(t, broker), proxy) })
	t.Run("Restarts", func(t *testing.T) { testRestarts(newFixture(t, broker)) })
}

// testShortNotes has more unfinished messages than the broker lets a note list.
func testShortNotes(f *fixture) {
	const count = 600
	tr := f.open()
	queue := f.queue(tr)
	f.send(tr, queue, numbered(0, count))
	r, unfinished := f.receiver(tr, queue), map[string]bool{}
	for n := range count {
		if ds := f.receive(r, 1); n%2 == 0 {
			f.ack(r, ds)
		} else {
			unfinished[ds[0].ID] = true
		}
	}
	f.must(r.Close())
	for r = f.receiver(tr, queue); len(unfinished) > 0; {
		d := f.receive(r, 1)[0]
		if d.ID == "0" || d.ID == "2" || !d.Redelivered {
			f.Fatalf("message %s came with Redelivered %t", d.ID, d.Redelivered)
		}
		delete(unfinished, d.ID)
	}
}

func testCuts(f *fixture, proxy *faultproxy.Proxy) {
	cuts := 10
	if isFull() {
		cuts = 200
	}
	b, queue := f.bus(bus.Config{Transport: f.openURL("kafka://" + proxy.Address() + "?partitions=2&" + shortSession)}), uniqueName()
	var handled tally
	f.serve(b, queue, bus.EndpointConfig{}, f.firstAttempts(&handled))
	for n := range cuts {
		f.sendOrders(b, queue, 50*n, 50*n+50)
		f.eventually("it receives again", handled.has(50*n+1))
		proxy.Cut()
	}
	f.eventually("all are handled", handled.has(50*cuts))
}

func testSilentNetwork(f *fixture, proxy *faultproxy.Proxy) {
	tr := f.openURL("kafka://" + proxy.Address() + "?partitions=1&" + shortSession)
	queue := f.queue(tr)
	f.send(tr, queue, numbered(0, 1))
	cutOff := f.receiver(tr, queue)
	held := f.receive(cutOff, 1)
	proxy.Stall(true)
	defer proxy.Stall(false)

	brief, cancel := context.WithTimeout(f.ctx, 200*time.Millisecond)
	defer cancel()
	errs := make([]error, 1)
	tr.Send(brief, transport.Address{Name: queue}, numbered(1, 2), errs)
	f.wantError(errs[0], transport.ErrOutcomeUnknown, "deadline")

	// By the time another has the message, its first handler has been told to stop.
	if d := f.receive(f.receiver(f.open(), queue), 1)[0]; d.ID != "0" || !d.Redelivered {
		f.Errorf("the other receiver got %+v", d)
	}
	select {
	case <-held[0].Lost:
	case <-time.After(2 * stopTimeout): // for a starved machine
		f.Error("two receivers have the message")
	}
	_, err := cutOff.Receive(f.ctx, 1)
	f.wantError(err, transport.ErrUnavailable, "")
	f.must(tr.Close())
}

func testRestarts(f *fixture) {
	restarts, endpoints := 1, 3
	if isFull() {
		restarts = 5
		endpoints = 20
	}
	tr := f.open(shortSession)
	b := f.bus(bus.Config{Transport: tr})
	var handled tally
	var queues []string
	for range endpoints {
		queues = append(queues, f.queue(tr))
		f.serve(b, queues[len(queues)-1], bus.EndpointConfig{}, f.firstAttempts(&handled))
	}
	sent := 0
	sendToEach := func() {
		for _, queue := range queues {
			f.sendOrders(b, queue, sent, sent+100)
			sent += 100
		}
	}
	for range restarts {
		sendToEach()
		f.broker.Kill()
		f.wantError(tr.Ping(f.ctx), transport.ErrUnavailable, "no connection to Kafka")
		if err := f.trySend(f.open(), queues[0], numbered(0, 1)); !errors.Is(err, transport.ErrUnavailable) || errors.Is(err, transport.ErrOutcomeUnknown) {
			f.Errorf("a send with the broker down gave %v", err)
		}
		if ready, err := tr.Ready(f.ctx, queues[0]); err == nil {
			f.Errorf("with the broker down, %d are ready", ready)
		}
		f.broker.Launch()
		sendToEach()
		f.broker.Await()
	}
	f.eventually("all are handled", handled.has(sent))
	for _, queue := range queues {
		f.eventually("the queue is empty, and has one consumer", func() bool {
			depth, err := tr.Depth(f.ctx, queue)
			return err == nil && depth.Waiting == 0 && depth.Consumers == 1
		})
	}
}

func TestFullDisk(t *testing.T) {
	if !isFull() {
		t.Skip("set CLAIMBUS_TEST_FULL=1")
	}
	disk := testsvc.SmallDisk(t, 64<<20)
	f := newFixture(t, testsvc.StartKafka(t, "log.dirs="+filepath.Join(disk, "data"), "metadata.log.dir="+t.TempDir()))
	tr := f.open()
	queue := f.queue(tr)
	large := func(n int) []transport.Outgoing {
		return changed(numbered(n, n+1), func(m *transport.Outgoing) { m.Body = make([]byte, 100_000) })
	}
	f.send(tr, queue, large(0))
	testsvc.FillDisk(t, disk)
	err := f.trySend(tr, queue, large(1))
	f.wantError(err, transport.ErrUnavailable, "")
	f.Log(err)

	f.must(os.Remove(filepath.Join(disk, "filler")))
	f.broker.Restart()
	f.eventually("it takes messages again", func() bool { return f.trySend(tr, queue, large(1)) == nil })
	f.expect(f.receiver(tr, queue), "0", "1")
}

func TestCluster(t *testing.T) {
	if !isFull() {
		t.Skip("set CLAIMBUS_TEST_FULL=1")
	}
	nodes := testsvc.StartKafkaCluster(t, 3)
	f := newFixture(t, nodes[0])
	tr := f.open("partitions=3", shortSession)
	queue, fragile := f.queue(tr, uniqueName()), f.queue(tr)
	f.set(fragile, "min.insync.replicas", "3")
	if found, err := tr.Inspect(f.ctx, queue); err != nil || len(found) > 0 {
		f.Errorf("what it declared has the findings %+v, %v", found, err)
	}
	identity, err := tr.IdentifyBroker(f.ctx, transport.Address{})
	f.must(err)

	b := f.bus(bus.Config{Transport: tr})
	var handled tally
	f.serve(b, queue, bus.EndpointConfig{}, f.firstAttempts(&handled))
	f.sendOrders(b, queue, 0, 1000)
	f.eventually("it receives", handled.has(1))
	// Each node leads a partition, and this one also keeps the group.
	nodes[f.admin.FindGroupCoordinators(f.ctx, queue)[queue].NodeID-1].Kill()
	f.sendOrders(b, queue, 1000, 2000)
	f.eventually("all are handled", handled.has(2000))

	f.eventually("the fragile queue refuses for certain", func() bool {
		err := f.trySend(tr, fragile, numbered(0, 1))
		return errors.Is(err, transport.ErrUnavailable) && !errors.Is(err, transport.ErrOutcomeUnknown) && strings.Contains(err.Error(), "min.insync.replicas")
	})
	if tp, err := tr.lookUp(f.ctx, f.queue(tr)); err != nil || tp.replicas != 3 {
		f.Errorf("a queue that was declared with a node down is %+v, %v", tp, err)
	}
	if after, err := tr.IdentifyBroker(f.ctx, transport.Address{}); err != nil || after != identity || identity.ID == "kafka/" {
		f.Errorf("the cluster was %+v, and is %+v, %v", identity, after, err)
	}
}
