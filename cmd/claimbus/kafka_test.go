package main

import (
	"fmt"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func TestCommandsOnKafka(t *testing.T) {
	s, broker := newSite(t), testsvc.StartSecureKafka(t)
	s.transport = broker.URL + "?partitions=1"
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Address), kgo.DisableClientMetrics())
	s.must(err)
	defer client.Close()
	admin := kadm.NewClient(client)

	// What the driver's page lists for the doctor.
	for _, acl := range []*kadm.ACLBuilder{
		kadm.NewACLs().Topics("claimbus-doctor-").Groups("claimbus-doctor-").Operations(kadm.OpAll),
		kadm.NewACLs().Topics("claimbus-registry").Operations(kadm.OpRead, kadm.OpWrite, kadm.OpDescribeConfigs),
		kadm.NewACLs().Topics("scans", "sales").Operations(kadm.OpDescribe, kadm.OpDescribeConfigs),
		kadm.NewACLs().Groups("scans").Operations(kadm.OpDescribe),
	} {
		_, err := admin.CreateACLs(t.Context(), acl.Allow("User:app").ResourcePatternType(kadm.ACLPatternPrefixed))
		s.must(err)
	}
	b := s.bus(bus.Config{})
	s.must(b.Endpoint("scans", bus.EndpointConfig{Topics: []string{"sales"}}).Declare(t.Context()))
	_, err = b.Publish(t.Context(), "sales", order{})
	s.must(err)

	doctor := fmt.Sprintf("kafka://app:%s@%s?sasl=scram-sha-256&cacertfile=%s", testsvc.KafkaPassword, broker.SASLAddress, broker.CAFile)
	s.Run(0, "doctor", "scans", "--allow-empty", "--timeout", "2m", "--transport", doctor).
		Says("ok       round trip", "one replica").Omits("cannot be read", testsvc.KafkaPassword)

	s.Run(0, "queues", "--transport", s.transport).Says("scans").Omits("claimbus-")
	s.Run(0, "unsubscribe", "scans", "sales", "--yes", "--transport", s.transport)
	if ready, err := b.Transport().Ready(t.Context(), "scans"); ready != 1 {
		t.Errorf("after unsubscribing, %d events are left, %v", ready, err)
	}
}
