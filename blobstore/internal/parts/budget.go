// Package parts moves large blobs as parts, side by side, under one memory
// budget for the whole process.
//
// No transfer can block another for good. A download never waits for memory: it
// reads ahead while there is some, and streams otherwise. An upload waits its
// turn, but only behind requests, which end, and behind sources that flow. One
// whose source is slow keeps its unfinished part outside the budget.
package parts

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	budgetSize = 60 << 20
	// uploadsOnly is out of the downloads' reach, so that a part of the usual
	// size never waits for a reader, who may be the one that feeds it.
	uploadsOnly   = 8 << 20
	readAheadSize = budgetSize - uploadsOnly
	// largestBuffered is the largest part that is held in memory.
	largestBuffered = 20 << 20
	// patience is how long a source may take over a part before it gives up its
	// place in the budget.
	patience = 500 * time.Millisecond
)

var (
	budget = semaphore.NewWeighted(budgetSize)
	// transfers counts the uploads and downloads that compete for the budget.
	transfers atomic.Int64
	// A download takes its memory from this as well.
	readAheadBudget = semaphore.NewWeighted(readAheadSize)
)

// reserveFor takes size bytes of the budget and runs fill. The caller holds them
// afterwards, unless there is an error.
func reserveFor(ctx context.Context, size int64, fill func() error) error {
	if err := budget.Acquire(ctx, size); err != nil {
		return err
	}
	lapse := time.AfterFunc(patience, func() { budget.Release(size) })
	err := fill()
	held := lapse.Stop()
	switch {
	case err == nil && !held:
		return budget.Acquire(ctx, size)
	case err != nil && held:
		budget.Release(size)
	}
	return err
}

// tryReserveAhead fails while an upload is waiting, so uploads come first.
func tryReserveAhead(size int64) bool {
	if !readAheadBudget.TryAcquire(size) {
		return false
	}
	if !budget.TryAcquire(size) {
		readAheadBudget.Release(size)
		return false
	}
	return true
}

func releaseAhead(size int64) {
	budget.Release(size)
	readAheadBudget.Release(size)
}
