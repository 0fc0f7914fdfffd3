package main

import (
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func TestDoctorWithItsRabbitMQPermissions(t *testing.T) {
	s, broker := newSite(t), testsvc.StartRabbitMQ(t)
	s.transport = broker.URL
	_, err := s.bus(bus.Config{}).Send(t.Context(), "scans", order{}, bus.WithDelay(90*time.Minute))
	s.must(err)

	doctor := url.URL{Scheme: "amqp", Host: broker.Address, User: broker.AddDocumentedUsers(t)["`claimbus doctor`"]}
	args := []string{"doctor", "scans", "--allow-empty", "--timeout", "2m", "--transport", doctor.String()}
	s.Run(0, args...).Says("ok       round trip", "ok       queue scans").Omits("could not be read")

	ordered := slices.Concat(args, []string{"--no-declare", "--ordered", "scans"})
	s.Run(1, ordered...).Says("failed   order of scans", "topology --ordered")
	s.must(s.bus(bus.Config{}).Endpoint("scans", bus.EndpointConfig{Ordered: true}).Declare(t.Context()))
	s.Run(0, ordered...).Says("ok       order of scans")

	broker.LoseQueues(t, "scans.claimbus-delay.3600s")
	s.Run(1, append(args, "--no-declare")...).Says("failed   queue scans", `"scans.claimbus-delay.3600s" does not answer`)
}
