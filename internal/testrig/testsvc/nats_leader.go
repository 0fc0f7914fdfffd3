package testsvc

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

// NATSLeader waits until a stream has a leader, or with a consumer's name that
// consumer, and returns the node.
func NATSLeader(t testing.TB, nodes []*NATS, stream, consumer string) *NATS {
	t.Helper()
	subject := "$JS.API.STREAM.INFO." + stream
	if consumer != "" {
		subject = "$JS.API.CONSUMER.INFO." + stream + "." + consumer
	}
	var err error
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
		for _, asked := range nodes {
			var name string
			name, err = asked.leaderAt(subject)
			for _, n := range nodes {
				if n.Name == name {
					return n
				}
			}
		}
	}
	t.Fatalf("%s names no leader: %v", subject, err)
	return nil
}

func (n *NATS) leaderAt(subject string) (string, error) {
	conn, err := nats.Connect(n.URL, nats.NoReconnect())
	if err != nil {
		return "", err
	}
	defer conn.Close()
	answer, err := conn.Request(subject, nil, 2*time.Second)
	if err != nil {
		return "", err
	}
	var info struct{ Cluster struct{ Leader string } }
	if json.Unmarshal(answer.Data, &info) != nil || info.Cluster.Leader == "" {
		return "", fmt.Errorf("the answer is %s", answer.Data)
	}
	return info.Cluster.Leader, nil
}
