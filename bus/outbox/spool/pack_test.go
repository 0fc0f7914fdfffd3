package spool_test

import (
	"testing"

	st "github.com/claimbus/claimbus/bus/internal/staging/stagingtest"
)

func TestWhatWasSpooledIsForwardedInPacks(t *testing.T) {
	f := newFixture(t)
	f.config.Pack = []string{"orders"}
	b, got := f.open(0), f.receive("orders")
	f.broker.Refuse(st.Down)
	for n := range 300 {
		b.SendAsync(t.Context(), "orders", st.Order{N: n})
	}
	f.awaitRows(300)
	f.broker.Refuse(st.Slow)
	got.Await(t, 300)
	f.awaitRows(0)
	if packed := b.Stats().Packed; packed < 150 {
		t.Errorf("%d of 300 messages were packed", packed)
	}
}
