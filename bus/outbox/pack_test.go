package outbox_test

import (
	"path/filepath"
	"testing"

	"github.com/claimbus/claimbus/bus"
	st "github.com/claimbus/claimbus/bus/internal/staging/stagingtest"
	"github.com/claimbus/claimbus/bus/outbox"
)

func TestTheRelayPacks(t *testing.T) {
	t.Parallel()
	f := newFixture(t, st.SQLite(t, filepath.Join(t.TempDir(), "app.db")), bus.Config{Pack: []string{"orders"}}, outbox.Config{})
	got := st.Receive(t, f.bus, "orders")
	f.commit("orders", "order-", 500)
	f.broker.Refuse(st.Slow)
	st.Background(t, f.Relay)
	got.Await(t, 500)
	f.awaitWaiting(0)
	if packed := f.bus.Stats().Packed; packed < 250 {
		t.Errorf("%d of 500 messages were packed", packed)
	}
}
