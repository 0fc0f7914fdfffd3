package memory

import (
	"context"
	"math/bits"
	"sync"
)

// Scratch space comes in powers of two, so that a small request never holds a
// large buffer that its Account knows nothing of.
const (
	leastScratchBits = 12
	mostScratchBits  = 24
)

var scratch [mostScratchBits + 1]sync.Pool

// Borrow takes an empty slice with room for size bytes or more, from a pool if
// it is not huge. Call giveBack once nothing refers to it.
func (a *Account) Borrow(ctx context.Context, size int64) (space []byte, giveBack func(), err error) {
	class := max(bits.Len64(uint64(max(size, 1)-1)), leastScratchBits)
	if class > mostScratchBits {
		space, err = a.Make(ctx, size)
		return space, func() { a.Release(size) }, err
	}
	size = 1 << class
	if err := a.Take(ctx, size); err != nil {
		return nil, nil, err
	}
	pooled, ok := scratch[class].Get().(*[]byte)
	if !ok {
		pooled = new(make([]byte, 0, size))
	}
	return *pooled, func() {
		scratch[class].Put(pooled)
		a.Release(size)
	}, nil
}
