//go:build unix

package chaos

import (
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	_ "github.com/claimbus/claimbus/blobstore/filestore"
	_ "github.com/claimbus/claimbus/blobstore/s3store"
	_ "github.com/claimbus/claimbus/bus/rabbitmq"
	_ "github.com/claimbus/claimbus/bus/sqlqueue/sqlite"
	"github.com/claimbus/claimbus/internal/testrig/faultproxy"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

// rig is a broker and a store, and what can go wrong with them.
type rig struct {
	transportURLs []string // clients take turns, to spread over a cluster
	storeURL      string
	direct        settings
	proxies       []*faultproxy.Proxy
	faults        []fault
}

// rigKind is a rig that the tests can start.
type rigKind struct {
	name  string
	start func(t *testing.T, brokers int) *rig
	full  size // of its round in `make chaos`
	// byDefault gives it a short round in `make test`. The others run with -full,
	// or when -run names rigs, as in TestFaults/NATS.
	byDefault bool
}

// size is how much a round does.
type size struct{ messages, faults int }

var rigKinds = []rigKind{
	{name: "RabbitMQ", start: rabbitAndMinIO, full: size{500_000, 100}, byDefault: true},
	{name: "SQLite", start: sqliteAndFolder, full: size{500_000, 100}, byDefault: true},
	{name: "Kafka", start: kafkaAndFolder, full: size{200_000, 50}},
	{name: "NATS", start: natsAlone, full: size{200_000, 50}},
}

// onEachRig runs test on the default rigs at once, and then on each other one
// that is asked for. t.Parallel would forbid t.Setenv.
func onEachRig(t *testing.T, brokers int, test func(t *testing.T, kind rigKind, rig *rig)) {
	run := func(kind rigKind) {
		t.Run(kind.name, func(t *testing.T) { test(t, kind, kind.start(t, brokers)) })
	}
	var defaults sync.WaitGroup
	for _, kind := range rigKinds {
		if kind.byDefault {
			defaults.Go(func() { run(kind) })
		}
	}
	defaults.Wait()
	named := strings.Contains(flag.Lookup("test.run").Value.String(), "/")
	for _, kind := range rigKinds {
		if !kind.byDefault && (*full || named) {
			run(kind)
		}
	}
}

func rabbitAndMinIO(t *testing.T, brokers int) *rig {
	t.Setenv("CLAIMBUS_TEST_MINIO", "") // only a server of our own may be killed
	store := testsvc.MinIO(t)
	store.Setenv(t)
	nodes := testsvc.StartRabbitMQCluster(t, brokers)

	g := &rig{direct: settings{StoreURL: store.StoreURL(t)}}
	var addresses, proxied []string
	for _, node := range nodes {
		proxy := faultproxy.Start(t, node.Address)
		g.proxies, addresses, proxied = append(g.proxies, proxy), append(addresses, node.Address), append(proxied, proxy.Address())
	}
	g.direct.TransportURL = amqpURL(addresses, 10)
	for i := range proxied {
		g.transportURLs = append(g.transportURLs, amqpURL(slices.Concat(proxied[i:], proxied[:i]), 2))
	}
	storeAddress := strings.TrimPrefix(store.Endpoint, "http://")
	storeProxy := faultproxy.Start(t, storeAddress)
	g.storeURL = strings.Replace(g.direct.StoreURL, storeAddress, storeProxy.Address(), 1)

	onBroker, onStore := networkFaults("broker", g.proxies...), networkFaults("store", storeProxy)
	g.proxies = append(g.proxies, storeProxy)
	g.faults = slices.Concat(clientFaults, brokerFaults(nodes), newQueueFaults(nodes), onBroker, onStore, []fault{
		storeRestart(store),
		together("cut broker and store together", onBroker[0], onStore[0]),
		together("stall broker and store together", onBroker[1], onStore[1]),
		repeatedCuts(g.proxies),
	})
	return g
}

func amqpURL(hosts []string, heartbeatSeconds int) string {
	url := fmt.Sprintf("amqp://guest:guest@%s/?heartbeat=%d", hosts[0], heartbeatSeconds)
	for _, host := range hosts[1:] {
		url += "&host=" + host
	}
	return url
}

func sqliteAndFolder(t *testing.T, _ int) *rig {
	dir := t.TempDir()
	database, folder := filepath.Join(dir, "queue.db"), filepath.Join(dir, "store")
	return &rig{
		transportURLs: []string{"sqlite://" + database + "?lease=3s"},
		storeURL:      "file://" + folder + "?create=false",
		direct:        settings{TransportURL: "sqlite://" + database, StoreURL: "file://" + folder},
		faults: slices.Concat(clientFaults, []fault{
			databaseLock(database), folderLoss(folder),
			together("lock the database and take the folder away", databaseLock(database), folderLoss(folder)),
		}),
	}
}
