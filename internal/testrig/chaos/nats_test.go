//go:build unix

package chaos

import (
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	_ "github.com/claimbus/claimbus/blobstore/natsstore"
	_ "github.com/claimbus/claimbus/bus/nats"
	"github.com/claimbus/claimbus/internal/testrig/faultproxy"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// natsAlone has one cluster as both the broker and the store, behind separate proxies.
func natsAlone(t *testing.T, brokers int) *rig {
	const (
		lease  = "lease=6s"
		bucket = "/chaos"
		brisk  = "heartbeat=2s&timeout=3s"
	)
	nodes := testsvc.StartNATSCluster(t, brokers, testsvc.NATSOptions{})
	behindProxies := func() (proxies []*faultproxy.Proxy, url string) {
		var hosts []string
		for _, node := range nodes {
			proxy := faultproxy.Start(t, node.Address)
			proxies = append(proxies, proxy)
			hosts = append(hosts, proxy.Address())
		}
		return proxies, "nats://test:test@" + strings.Join(hosts, ",")
	}
	toBroker, brokerURL := behindProxies()
	toStore, storeURL := behindProxies()
	direct := testsvc.NATSClusterURL(nodes)

	g := &rig{
		transportURLs: []string{brokerURL + "?" + lease + "&" + brisk},
		storeURL:      storeURL + bucket + "?" + brisk,
		direct:        settings{TransportURL: direct + "?timeout=20s&" + lease, StoreURL: direct + bucket + "?timeout=20s"},
		proxies:       slices.Concat(toBroker, toStore),
	}
	onBroker, onStore := networkFaults("broker", toBroker...), networkFaults("store", toStore...)
	g.faults = slices.Concat(clientFaults, natsFaults(nodes), onBroker, onStore, []fault{
		together("cut broker and store together", onBroker[0], onStore[0]),
		together("stall broker and store together", onBroker[1], onStore[1]),
	})
	return g
}

func natsFaults(nodes []*testsvc.NATS) []fault {
	kill := func(victims ...*testsvc.NATS) (restart func()) {
		for _, node := range victims {
			node.Kill()
		}
		return func() {
			for _, node := range victims {
				node.Restart()
			}
			for _, node := range victims {
				node.AwaitHealthy()
			}
		}
	}
	killLeader := func(of, stream, consumer string) fault {
		return fault{"kill the leader of " + of, "broker", func(r *round, _ *rand.Rand) func() {
			return kill(testsvc.NATSLeader(r, nodes, stream, consumer))
		}}
	}
	return []fault{
		killLeader("a queue", "claimbus_queue_"+orders, ""),
		killLeader("a queue's consumer", "claimbus_queue_"+orders, "claimbus"),
		killLeader("the topics", "claimbus_topics", ""),
		killLeader("a subscription", "claimbus_topics", audit+"="+topic),
		killLeader("an ordered queue's consumer", "claimbus_queue_"+ledgerQueue, "claimbus"),
		{"kill the whole cluster", "broker", func(*round, *rand.Rand) func() { return kill(nodes...) }},
		{"freeze the leader of a queue", "broker", func(r *round, _ *rand.Rand) func() {
			leader := testsvc.NATSLeader(r, nodes, "claimbus_queue_"+orders, "")
			leader.Signal(syscall.SIGSTOP)
			return func() { leader.Signal(syscall.SIGCONT) }
		}},
	}
}
