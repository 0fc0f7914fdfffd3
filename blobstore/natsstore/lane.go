package natsstore

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	// laneWidth is how many chunks may be under way in one direction. The server
	// drops a client for which it has 64 MiB waiting.
	laneWidth = 16
	slowChunk = time.Second
	fastChunk = slowChunk / 4
)

// lane limits the chunks that are under way. They queue on one connection, with
// every other call behind them. So it narrows while they are slow, or on a slow
// link they would all time out.
type lane struct {
	room *semaphore.Weighted
	cost atomic.Int64 // of one chunk
}

func newLane() *lane {
	l := &lane{room: semaphore.NewWeighted(laneWidth)}
	l.cost.Store(laneWidth / 2) // it starts narrow, and is open after three fast chunks
	return l
}

func (l *lane) carry(ctx context.Context, transfer func() error) error {
	cost := l.cost.Load()
	if err := l.room.Acquire(ctx, cost); err != nil {
		return err
	}
	defer l.room.Release(cost)
	began := time.Now()
	err := transfer()
	switch took := time.Since(began); {
	case took > slowChunk:
		l.cost.Store(min(2*l.cost.Load(), laneWidth))
	case took < fastChunk && err == nil:
		l.cost.Store(max(l.cost.Load()/2, 1))
	}
	return err
}
