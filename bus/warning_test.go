package bus_test

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
)

type warningBroker struct {
	transport.Transport
	warns atomic.Bool
}

func (b *warningBroker) Warning() error {
	if b.warns.Load() {
		return errors.New("a delay queue is dead")
	}
	return nil
}

func TestATransportsWarningIsShownAndLeavesTheBusHealthy(t *testing.T) {
	simply(t, func(w *world) {
		broker := &warningBroker{Transport: w.broker}
		b, err := bus.Open(ctx, bus.Config{Transport: broker, Store: w.store, Logger: slog.New(slog.NewTextHandler(&w.log, nil))})
		w.must(err)
		defer b.Close()
		broker.warns.Store(true)
		w.after(time.Hour)
		w.wantMention(b.Check(ctx).Warning, "a delay queue is dead")
		w.must(b.Health(ctx))
		equal(w, "warnings logged", w.logged("a delay queue is dead"), 1)

		broker.warns.Store(false)
		w.after(time.Minute)
		w.must(b.Check(ctx).Warning)
		equal(w, "recoveries logged", w.logged("needs no more attention"), 1)
	})
}
