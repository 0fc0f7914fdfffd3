package main

import (
	"context"
	"slices"
	"time"

	"github.com/claimbus/claimbus/bus/ops"
)

// measureEvery is how often a sweep also lists every blob, for the history's chart.
const measureEvery = 24 * time.Hour

// remember adds a sweep to the history. With --listen, the monitor does that.
func remember(ctx context.Context, system *ops.System, status ops.Status) error {
	point := status.Point()
	recent, err := system.History(ctx, point.Time.Add(-measureEvery))
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(recent, func(p ops.Point) bool { return p.StoredBytes != nil }) {
		stored, err := system.Stored(ctx, nil)
		if err != nil {
			return err
		}
		point.StoredBytes = &stored.Bytes
	}
	return system.Remember(ctx, point)
}
