//go:build unix

package chaos

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	_ "github.com/claimbus/claimbus/bus/kafka"
	"github.com/claimbus/claimbus/internal/testrig/faultproxy"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// kafkaAndFolder trims as soon as it may, so that a wrong trim would lose messages.
func kafkaAndFolder(t *testing.T, brokers int) *rig {
	const parameters = "?partitions=4&session_timeout=6s&handover=3s&keep=1s"
	folder := "file://" + t.TempDir()
	g := &rig{storeURL: folder}
	var hosts []string
	nodes := testsvc.StartProxiedKafkaCluster(t, brokers, func(address string) string {
		proxy := faultproxy.Start(t, address)
		g.proxies = append(g.proxies, proxy)
		hosts = append(hosts, proxy.Address())
		return proxy.Address()
	})
	g.transportURLs = []string{"kafka://" + strings.Join(hosts, ",") + parameters}
	g.direct = settings{TransportURL: nodes[0].URL + parameters, StoreURL: folder}
	g.faults = slices.Concat(clientFaults, kafkaFaults(t, nodes), networkFaults("broker", g.proxies...), []fault{
		{"add a consumer", string(consumer), func(r *round, _ *rand.Rand) func() {
			added := r.start(consumer)
			return func() { r.stop(added) }
		}},
	})
	return g
}

func kafkaFaults(t *testing.T, nodes []*testsvc.Kafka) []fault {
	var addresses []string
	for _, node := range nodes {
		addresses = append(addresses, node.Address)
	}
	client, err := kgo.NewClient(kgo.SeedBrokers(addresses...), kgo.DisableClientMetrics())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	admin := kadm.NewClient(client)

	kill := func(victims ...*testsvc.Kafka) (restart func()) {
		for _, node := range victims {
			node.Kill()
		}
		return func() {
			// All are launched first, since none finishes starting without a majority.
			for _, node := range victims {
				node.Launch()
			}
			for _, node := range victims {
				node.Await()
			}
		}
	}
	// Any node will do while the last fault has left the role unfilled.
	killNode := func(dice *rand.Rand, id int32) (restart func()) {
		if id < 1 {
			return kill(pick(dice, nodes))
		}
		return kill(nodes[id-1])
	}
	killLeader := func(of, name string) fault {
		return fault{"kill a leader of " + of, "broker", func(r *round, dice *rand.Rand) func() {
			topics, _ := admin.ListTopics(r.Context(), name)
			return killNode(dice, topics[name].Partitions[0].Leader)
		}}
	}
	return []fault{
		killLeader("a queue", orders),
		killLeader("a topic", topic),
		killLeader("an ordered queue", ledgerQueue),
		killLeader("a delay topic", orders+".claimbus-delay"),
		{"kill a group's coordinator", "broker", func(r *round, dice *rand.Rand) func() {
			return killNode(dice, admin.FindGroupCoordinators(r.Context(), orders)[orders].NodeID)
		}},
		{"kill the whole cluster", "broker", func(*round, *rand.Rand) func() { return kill(nodes...) }},
	}
}
