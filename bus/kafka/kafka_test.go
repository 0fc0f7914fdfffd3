package kafka

import (
	"testing"

	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/bus/transport/transporttest"
	"github.com/claimbus/claimbus/internal/testrig/testsvc"
)

func TestSuite(t *testing.T) {
	broker := testsvc.StartKafka(t)
	transporttest.Run(t, func(t *testing.T) transport.Transport {
		tr, err := transport.Open(t.Context(), broker.URL+"?partitions=2")
		if err != nil {
			t.Fatal(err)
		}
		return tr
	})
}
