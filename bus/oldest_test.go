package bus_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/claimbus/claimbus/bus"
	"github.com/claimbus/claimbus/bus/transport"
	"github.com/claimbus/claimbus/internal/ledger"
)

// neverEmpty is a broker that always has a message, of an age that it may know.
type neverEmpty struct {
	transport.Transport
	oldest func() time.Time
}

func (neverEmpty) Ready(context.Context, string) (int, error) { return 1, nil }

func (b neverEmpty) Oldest(context.Context, string) (time.Time, error) { return b.oldest(), nil }

func TestMarksFollowTheOldestMessage(t *testing.T) {
	for name, test := range map[string]struct {
		oldest func() time.Time
		lag    time.Duration // beyond that of the probes; negative if the mark must not move
	}{
		"Unknown":    {func() time.Time { return time.Time{} }, -1},
		"Behind":     {func() time.Time { return time.Now().Add(-5 * time.Hour) }, 5 * time.Hour},
		"ClockAhead": {func() time.Time { return time.Now().Add(5 * time.Hour) }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			simply(t, func(w *world) {
				b, err := bus.Open(ctx, bus.Config{Transport: neverEmpty{w.broker, test.oldest}, Store: w.store, Logger: slog.New(slog.DiscardHandler)})
				w.must(err)
				w.Cleanup(func() { _ = b.Close() })
				w.send(b, large(1))
				serve[Scan](w, b, bus.EndpointConfig{}, nil)
				w.after(12 * time.Hour)
				marks, err := ledger.New(w.store, nil).Marks(ctx, "")
				w.must(err)
				if caughtUp := marks[0].CaughtUp; test.lag < 0 {
					equal(w, "held", caughtUp.IsZero(), true)
				} else if lag := time.Since(caughtUp) - test.lag; lag < 90*time.Minute || lag > 140*time.Minute {
					w.Fatalf("the mark lags the oldest message by %v", lag)
				}
			})
		})
	}
}
