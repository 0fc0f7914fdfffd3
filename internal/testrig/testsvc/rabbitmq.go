package testsvc

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

// RabbitMQURL returns the URL of a broker for tests that only send and receive:
// the one in CLAIMBUS_TEST_RABBITMQ, or else a new one.
func RabbitMQURL(t testing.TB) string {
	t.Helper()
	if named := os.Getenv("CLAIMBUS_TEST_RABBITMQ"); named != "" {
		return named
	}
	return StartRabbitMQ(t).URL
}

// RabbitMQ is a broker node that a test may configure, kill and restart.
type RabbitMQ struct {
	URL     string // with the guest account
	Address string // the host and port of URL
	Node    string // its Erlang name

	t       testing.TB
	bin     string
	dir     string
	env     []string
	process *Process
}

// StartRabbitMQ starts a broker, with extra lines for its rabbitmq.conf.
// CLAIMBUS_TEST_RABBITMQ_BIN may name a folder with another version's programs.
func StartRabbitMQ(t testing.TB, config ...string) *RabbitMQ {
	t.Helper()
	return StartRabbitMQCluster(t, 1, config...)[0]
}

// StartRabbitMQCluster starts brokers that form one cluster.
func StartRabbitMQCluster(t testing.TB, size int, config ...string) []*RabbitMQ {
	t.Helper()
	bin := os.Getenv("CLAIMBUS_TEST_RABBITMQ_BIN")
	if bin == "" {
		bin = Conda(t, "rabbitmq-4.2.5", "rabbitmq-server=4.2.5")
	}
	return startRabbitNodes(t, bin, size, config)
}

// StartOldestRabbitMQ is [StartRabbitMQ] for the oldest supported version.
func StartOldestRabbitMQ(t testing.TB, config ...string) *RabbitMQ {
	t.Helper()
	return startRabbitNodes(t, Conda(t, "rabbitmq-3.10.8", "rabbitmq-server=3.10.8", "erlang=25"), 1, config)[0]
}

func startRabbitNodes(t testing.TB, bin string, size int, config []string) []*RabbitMQ {
	home := t.TempDir()
	must(t, os.WriteFile(filepath.Join(home, ".erlang.cookie"), []byte("claimbus"), 0o400))

	// Left alone, Erlang would start a port mapper that outlives the test.
	mapperPort := Port(t)
	mapper := exec.Command(filepath.Join(bin, "epmd"), "-address", "127.0.0.1", "-port", strconv.Itoa(mapperPort))
	Start(t, mapper).Await(Listening(Address(mapperPort)))

	// Schedulers that spin while idle would starve the tests of a small machine.
	const erlangFlags = "-kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none"
	shared := []string{
		"PATH=" + bin + string(os.PathListSeparator) + os.Getenv("PATH"),
		"HOME=" + home,
		"LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT=" + strconv.Itoa(mapperPort),
		"ERL_CRASH_DUMP_SECONDS=0",
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=" + erlangFlags,
		"RABBITMQ_CTL_ERL_ARGS=" + erlangFlags,
	}
	settings := "distribution.listener.interface = 127.0.0.1\n"
	if size > 1 {
		settings += "cluster_formation.peer_discovery_backend = classic_config\n"
		for i := 1; i <= size; i++ {
			settings += fmt.Sprintf("cluster_formation.classic_config.nodes.%d = %s\n", i, rabbitNodeName(i))
		}
	}
	settings += strings.Join(config, "\n") + "\n"

	nodes := make([]*RabbitMQ, size)
	for i := range nodes {
		nodes[i] = newRabbitNode(t, bin, rabbitNodeName(i+1), shared, settings)
		nodes[i].launch()
	}
	for _, node := range nodes {
		node.await()
	}
	if size > 1 {
		nodes[0].Ctl(t, "await_online_nodes", strconv.Itoa(size))
	}
	return nodes
}

func rabbitNodeName(n int) string { return fmt.Sprintf("rabbit%d@localhost", n) }

func newRabbitNode(t testing.TB, bin, name string, env []string, settings string) *RabbitMQ {
	r := &RabbitMQ{Address: Address(Port(t)), Node: name, t: t, bin: bin, dir: t.TempDir()}
	r.URL = (&url.URL{Scheme: "amqp", User: url.UserPassword("guest", "guest"), Host: r.Address}).String()
	path := func(name string) string { return filepath.Join(r.dir, name) }
	must(t, os.WriteFile(path("rabbitmq.conf"), []byte("listeners.tcp.1 = "+r.Address+"\n"+settings), 0o600))
	must(t, os.WriteFile(path("plugins"), []byte("[rabbitmq_auth_mechanism_ssl].\n"), 0o600))
	r.env = append([]string{
		"RABBITMQ_NODENAME=" + name,
		"RABBITMQ_DIST_PORT=" + strconv.Itoa(Port(t)),
		"RABBITMQ_CONFIG_FILE=" + path("rabbitmq.conf"),
		"RABBITMQ_MNESIA_BASE=" + path("data"),
		"RABBITMQ_LOG_BASE=" + path("log"),
		"RABBITMQ_LOGS=-",
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + path("plugins"),
		"RABBITMQ_PID_FILE=" + path("pid"),
	}, env...)
	return r
}

func (r *RabbitMQ) launch() {
	cmd := exec.Command(filepath.Join(r.bin, "rabbitmq-server"))
	cmd.Env = r.env
	cmd.Dir = r.dir
	r.process = Start(r.t, cmd)
}

// await relies on the broker opening its port as the last step of its start.
func (r *RabbitMQ) await() { r.process.Await(Listening(r.Address)) }

// Kill ends the broker as kill -9 does.
func (r *RabbitMQ) Kill() {
	r.process.Kill()
	// Kill waits for the start script only, and the broker is its child.
	for Listening(r.Address)(context.Background()) == nil {
		time.Sleep(10 * time.Millisecond)
	}
}

// Restart kills the broker if it is running, and starts it again with the same
// data and ports.
func (r *RabbitMQ) Restart() {
	r.Kill()
	r.launch()
	r.await()
}

// Log is what the broker has logged since it last started.
func (r *RabbitMQ) Log() string { return r.process.Output() }

// Ctl runs rabbitmqctl against the node, and returns what it printed.
func (r *RabbitMQ) Ctl(t testing.TB, args ...string) string {
	t.Helper()
	port := strconv.Itoa(Port(t))
	cmd := exec.Command(filepath.Join(r.bin, "rabbitmqctl"), append([]string{"--node", r.Node, "--silent"}, args...)...)
	cmd.Env = append([]string{"RABBITMQ_CTL_DIST_PORT_MIN=" + port, "RABBITMQ_CTL_DIST_PORT_MAX=" + port}, r.env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("rabbitmqctl %s: %v\n%s", strings.Join(args, " "), err, out)
	}
	return string(out)
}
