package spool_test

import (
	"sync/atomic"
	"testing"

	st "github.com/claimbus/claimbus/bus/internal/staging/stagingtest"
	"github.com/claimbus/claimbus/bus/transport"
)

func TestOneQueuesTroubleSpoolsNoOthersMessages(t *testing.T) {
	f := newFixture(t)
	b := f.open(0)
	f.receive("orders")
	var taken atomic.Int64
	f.broker.Refuse(func(to transport.Address, _ *transport.Outgoing) error {
		if to.Name == "full" {
			return transport.ErrUnavailable
		}
		taken.Add(1)
		return nil
	})
	st.Must(t, st.Sent(b.Send(t.Context(), "full", st.Order{})))
	for n := range int64(20) {
		st.Must(t, st.Sent(b.Send(t.Context(), "orders", st.Order{})))
		if taken.Load() <= n {
			t.Fatalf("message %d went to the spool", n+1)
		}
	}
}
