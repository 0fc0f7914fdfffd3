package nats_test

import (
	"testing"

	"github.com/claimbus/claimbus/bus/internal/queuetest"
	_ "github.com/claimbus/claimbus/bus/nats"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/bus/transport/transporttest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func runSuite(t *testing.T, url string) {
	transporttest.Run(t, func(t *testing.T) transport.Transport {
		tr, err := transport.Open(t.Context(), url)
		queuetest.Must(t, err)
		return tr
	})
}

func TestSuite(t *testing.T) {
	t.Parallel()
	runSuite(t, testsvc.StartNATS(t, testsvc.NATSOptions{}).URL+"?lease=3s&timeout=1m")
}
