package sim

import (
	"fmt"
	"sync"
	"time"
)

var errFull = fmt.Errorf("%w: the disk is full", errRefused)

// disk is the store's room. While it is full, only deleting makes any, and an
// object needs room beside the one that it replaces.
type disk struct {
	full window

	mu    sync.Mutex
	sizes map[string]int
	room  int
}

// overhead is what even an empty object takes.
const overhead = 256

func (d *disk) fill(duration time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.room = 0
	d.full.open(duration)
}

func (d *disk) put(key string, size int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	size += overhead
	if d.full.left() > 0 && size > d.room {
		return errFull
	}
	d.room += d.sizes[key] - size
	d.sizes[key] = size
	return nil
}

func (d *disk) delete(key string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.room += d.sizes[key]
	delete(d.sizes, key)
}
