// Package memory counts what one message holds in memory, so that a budget can
// be asked before each allocation.
//
// An [Account] adds up what is taken and not yet released, and asks the budget
// whenever that sum reaches a new peak. The budget only ever hears of a larger
// total; its owner takes everything back when the message is done.
//
// Whatever grows with a message must be taken before it is allocated. A small,
// fixed amount need not be.
package memory

import (
	"context"
	"sync"
)

// Account is one message's memory. It is safe for concurrent use.
type Account struct {
	// Reserve waits until the message may hold total bytes. If it is nil, there
	// is no budget. Calls do not overlap.
	Reserve func(ctx context.Context, total int64) error

	mu       sync.Mutex
	used     int64
	reserved int64
}

// Take waits until size more bytes may be allocated.
func (a *Account) Take(ctx context.Context, size int64) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := a.reserve(ctx, a.used+size); err != nil {
		return err
	}
	a.used += size
	return nil
}

// Expect reserves size more bytes that later calls will take. A message that
// asks for all at once does not sit on a part while it waits for the rest.
func (a *Account) Expect(ctx context.Context, size int64) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.reserve(ctx, a.used+size)
}

func (a *Account) reserve(ctx context.Context, total int64) error {
	if a.Reserve == nil || total <= a.reserved {
		return nil
	}
	if err := a.Reserve(ctx, total); err != nil {
		return err
	}
	a.reserved = total
	return nil
}

// Release says that size bytes are garbage now.
func (a *Account) Release(size int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.used -= size
}

// Make takes and allocates an empty slice with room for size bytes.
func (a *Account) Make(ctx context.Context, size int64) ([]byte, error) {
	if err := a.Take(ctx, size); err != nil {
		return nil, err
	}
	return make([]byte, 0, size), nil
}

// Clone takes and allocates a copy of data.
func (a *Account) Clone(ctx context.Context, data []byte) ([]byte, error) {
	clone, err := a.Make(ctx, int64(len(data)))
	if err != nil {
		return nil, err
	}
	return append(clone, data...), nil
}

// Grow returns data with room for more bytes. data must be nil, or come from
// this Account. Its capacity doubles, but not past most unless it has to.
func (a *Account) Grow(ctx context.Context, data []byte, more, most int64) ([]byte, error) {
	needed, had := int64(len(data))+more, int64(cap(data))
	if needed <= had {
		return data, nil
	}
	grown, err := a.Make(ctx, max(needed, min(2*had, most)))
	if err != nil {
		return nil, err
	}
	a.Release(had)
	return append(grown, data...), nil
}
