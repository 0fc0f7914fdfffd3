package bus_test

import (
	"testing"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
)

func TestBusesThatShareATransportKeepTheirOwnNoDeclare(t *testing.T) {
	simply(t, func(w *world) {
		told := map[string]bool{}
		note := func(m *transport.Outgoing) (bool, error) {
			told[m.ID] = m.NoDeclare
			return true, nil
		}
		w.broker.onSend.Store(&note)
		usual, strict := w.open(bus.Config{}), w.open(bus.Config{NoDeclare: true})
		ids := []string{w.send(usual, Note{}), w.send(strict, Note{}), w.send(usual, Note{})}
		if told[ids[0]] || !told[ids[1]] || told[ids[2]] {
			w.Errorf("for %v, the driver was told %v", ids, told)
		}
	})
}
