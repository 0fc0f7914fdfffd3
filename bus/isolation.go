package bus

import (
	"context"
	"time"

	"golang.org/x/sync/semaphore"
)

const (
	everyHandler = 1 << 30
	// patience is how long a suspect waits for other handlers to finish. They
	// may take hours, and new messages wait behind the suspect meanwhile.
	patience = time.Minute
)

// isolation runs a message alone if it may have killed a process, so that its
// neighbours do not share the blame.
type isolation struct {
	suspects *semaphore.Weighted
	handlers *semaphore.Weighted
}

func newIsolation() *isolation {
	return &isolation{suspects: semaphore.NewWeighted(1), handlers: semaphore.NewWeighted(everyHandler)}
}

// share admits an ordinary message, once no suspect is running.
func (i *isolation) share(ctx context.Context) error { return i.handlers.Acquire(ctx, 1) }

func (i *isolation) unshare() { i.handlers.Release(1) }

// alone admits a suspect. No other suspect runs beside it, and no ordinary
// message but one that has outlasted its patience.
func (i *isolation) alone(ctx context.Context) (leave func(), err error) {
	if err := i.suspects.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	patient, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	exclusive := i.handlers.Acquire(patient, everyHandler) == nil
	return func() {
		if exclusive {
			i.handlers.Release(everyHandler)
		}
		i.suspects.Release(1)
	}, nil
}
