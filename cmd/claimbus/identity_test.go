package main

import (
	"errors"
	"testing"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/internal/ledger"
)

func TestTopologyKeepsBlobsForItsSubscriber(t *testing.T) {
	s := newSite(t)
	s.Run(0, "topology", "audit", "--topic", "paid", "--no-marks")
	s.Run(0, "topology", "billing", "--topic", "paid").Says("now keeps")
	s.Run(0, "marks", "list").Says("topic.paid", "queue.billing", "never").Omits("queue.audit")
	s.Run(0, "topology", "billing", "--topic", "paid", "--store", "").Says("queue billing", "repeat this with the store")
}

func TestToolsShowASecondStore(t *testing.T) {
	s := newSite(t)
	records := ledger.Of(s.bus(bus.Config{}).DataBus())
	own, err := records.Prepare(t.Context())
	s.must(err)
	if err := records.CheckStore(t.Context(), "other-store"); !errors.Is(err, ledger.ErrWrongStore) {
		t.Fatal(err)
	}
	s.Run(1, "status").Says("other-store", own)
	s.Run(1, "doctor", "--no-declare", "--allow-empty").Says("failed   store identity", "other-store", own)
	s.Run(1, "marks", "adopt", "../x", "--yes").Says("not a store's ID")
	s.Run(0, "marks", "adopt", "other-store", "--yes")
	s.Run(0, "doctor", "--no-declare", "--allow-empty").Says("ok       store identity: " + own)
}

func TestToolsShowASecondBroker(t *testing.T) {
	s := newSite(t)
	s.write("a", noise(2<<20))
	s.Run(0, "send", "files", "a")
	s.Run(0, "send", "files", "a", "--transport", "sqlite://"+s.path("staging.db"))
	s.Run(1, "status").Says("queue.db", "staging.db", "marks forget queue.files queue.files=")
	s.Run(0, "doctor", "--no-declare").Says("warning  brokers", "queue.db", "staging.db")
}
