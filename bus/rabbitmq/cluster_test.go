package rabbitmq_test

import (
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/testrig/faultproxy"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func TestCluster(t *testing.T) {
	nodes := testsvc.StartRabbitMQCluster(t, 3)
	var queue string
	var survivors []*testsvc.RabbitMQ
	alone(t, nodes[0].URL, "LeaderKilled", func(f *fixture) {
		queue = uniqueName()
		f.must(f.open().Declare(f.ctx, queue, nil))
		listed := nodes[0].Ctl(f, "list_queues", "name", "leader")
		at := slices.IndexFunc(nodes, func(n *testsvc.RabbitMQ) bool { return strings.Contains(listed, queue+"\t"+n.Node) })
		if at < 0 {
			f.Fatalf("no leader in %q", listed)
		}
		leader := nodes[at]
		survivors = slices.Delete(slices.Clone(nodes), at, at+1)

		// One service is on the leader's node, and the other on a follower's.
		var seen greetings
		var loads []*load
		for _, hosts := range [][]*testsvc.RabbitMQ{{leader, survivors[0]}, {survivors[1], leader}} {
			first, second := faultproxy.Start(f, hosts[0].Address), faultproxy.Start(f, hosts[1].Address)
			seen.watch(first)
			seen.watch(second)
			name := queue
			if len(loads) > 0 { // a queue of its own, led by the same node
				name = uniqueName()
				f.must(f.with(func(u *url.URL) { u.Host = leader.Address }).open().Declare(f.ctx, name, nil))
			}
			f := f.with(func(u *url.URL) { u.Host, u.RawQuery = first.Address(), "host="+second.Address() })
			loads = append(loads, f.service().startLoad(name))
		}
		for _, l := range loads {
			l.awaitProgress(&l.handled, 500)
		}
		leader.Kill()
		for _, l := range loads {
			l.awaitProgress(&l.accepted, 500)
			l.finish()
		}
		seen.expectOneEach(f, 6)
	})
	if t.Failed() || survivors == nil {
		return
	}
	// The janitor deletes blobs on the word of Ready.
	alone(t, survivors[0].URL, "NoQuorumIsNotEmpty", func(f *fixture) {
		tr := f.open()
		f.must(send(f.ctx, tr, transport.Address{Name: queue}, message(1))...)
		survivors[1].Kill()
		for range 3 {
			if n, err := tr.Ready(f.within(time.Second), queue); err == nil && n == 0 {
				f.Fatal("a queue with no leader is reported as empty")
			}
		}
	})
}
