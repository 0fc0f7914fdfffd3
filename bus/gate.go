package bus

import "sync"

// gate counts the calls under way, and admits none once closed.
type gate struct {
	mu    sync.Mutex
	count int
	empty chan struct{} // not nil once closed
}

func (g *gate) enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.empty == nil {
		g.count++
	}
	return g.empty == nil
}

func (g *gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.count--
	if g.count == 0 && g.empty != nil {
		close(g.empty)
	}
}

func (g *gate) inside() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.count
}

// close returns a channel that is closed when the last call has left.
func (g *gate) close() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.empty = make(chan struct{})
	if g.count == 0 {
		close(g.empty)
	}
	return g.empty
}
