package main

import (
	"strings"
	"testing"

	"github.com/claimbus/claimbus/bus"
)

func TestUnsubscribe(t *testing.T) {
	s := newSite(t)
	b := s.bus(bus.Config{})
	s.must(b.Endpoint("billing", bus.EndpointConfig{Topics: []string{"placed", "paid"}}).Declare(t.Context()))
	publish := func(topic string, wantReady int) {
		t.Helper()
		_, err := b.Publish(t.Context(), topic, order{})
		s.must(err)
		if ready, err := b.Transport().Ready(t.Context(), "billing"); ready != wantReady || err != nil {
			t.Fatalf("after an event of %s, %d are ready, want %d (%v)", topic, ready, wantReady, err)
		}
	}
	s.Run(0, "unsubscribe", "billing", "placed", "--dry-run")
	publish("placed", 1)
	unsubscribe := func(queue, topic, want string) {
		t.Helper()
		if got := s.Run(0, "unsubscribe", queue, topic, "--yes").Out.String(); !strings.Contains(got, want) {
			t.Errorf("unsubscribe %s %s printed %q, want %q", queue, topic, got, want)
		}
	}
	unsubscribe("placed", "billing", "was not subscribed")
	unsubscribe("billing", "plcaed", "was not subscribed")
	unsubscribe("billing", "placed", "gets no more events")
	publish("placed", 1)
	publish("paid", 2)
}
