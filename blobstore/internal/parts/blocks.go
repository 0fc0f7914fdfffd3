package parts

import (
	"slices"
	"sync"
)

const blockSize = 256 << 10

// block is a piece of reused memory.
type block struct {
	bytes   []byte
	inArena bool
}

// arena holds the budget's blocks outside Go's heap. The collector lets the heap
// grow to twice what is live in it, so there the budget would cost double. A
// page counts only once it is used, and is never unmapped.
var arena struct {
	mapped sync.Once
	mu     sync.Mutex
	free   []*block
}

// overflow holds the blocks that are needed beyond the arena.
var overflow = sync.Pool{New: func() any { return &block{bytes: make([]byte, blockSize)} }}

func takeBlock() *block {
	arena.mapped.Do(func() {
		for bytes := range slices.Chunk(mapMemory(budgetSize), blockSize) {
			arena.free = append(arena.free, &block{bytes: bytes, inArena: true})
		}
	})
	arena.mu.Lock()
	defer arena.mu.Unlock()
	last := len(arena.free) - 1
	if last < 0 {
		return overflow.Get().(*block)
	}
	b := arena.free[last]
	arena.free = arena.free[:last]
	return b
}

func (b *block) release() {
	if !b.inArena {
		overflow.Put(b)
		return
	}
	arena.mu.Lock()
	defer arena.mu.Unlock()
	arena.free = append(arena.free, b)
}
