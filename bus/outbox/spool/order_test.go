package spool_test

import (
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/claimbus/claimbus/bus"
	st "github.com/claimbus/claimbus/bus/internal/staging/stagingtest"
	"github.com/claimbus/claimbus/bus/transport"
)

func TestGroupsKeepTheirOrder(t *testing.T) {
	f := newFixture(t)
	var mended atomic.Bool
	accepted := f.broker.Record(t, "orders", func(id string) error {
		if id == "a-1" && !mended.Load() {
			return transport.ErrDenied
		}
		return nil
	})
	b := f.open(0)
	for n := range 40 {
		for _, group := range []string{"a", "b"} {
			b.SendAsync(t.Context(), "orders", st.Order{}, bus.WithID(fmt.Sprint(group, "-", n)), bus.WithGroup(group))
		}
	}
	accepted.Expect(t, map[string]int{"a": 1, "b": 40})
	mended.Store(true)
	accepted.Expect(t, map[string]int{"a": 40, "b": 40})
}
