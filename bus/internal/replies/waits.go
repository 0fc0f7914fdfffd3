package replies

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/claimbus/claimbus/internal/pause"
)

// A circle that is only a reply on its way opens again within this many looks.
const (
	circleLooks = 10
	lookEvery   = 100 * time.Millisecond
)

// ErrCircle refuses the request that would make ordered groups wait for each other.
var ErrCircle = errors.New("the request would deadlock, because a handler of its ordered group is waiting for the group that this handler holds up: " +
	"leave out WithGroup, or use Send in one direction")

// GroupWaits knows which ordered groups wait for which, among the handlers of one
// bus. The zero value is ready for use.
type GroupWaits struct {
	mu    sync.Mutex
	waits map[*groupWait]bool
}

// groupWait is a request to the group asked, for which the groups held stand still.
type groupWait struct {
	held  []string
	asked string
}

// Begin notes a wait until end is called, or refuses it with [ErrCircle].
func (g *GroupWaits) Begin(ctx context.Context, held []string, asked string) (end func(), err error) {
	w := &groupWait{held, asked}
	for looks := 1; !g.add(w); looks++ {
		if looks == circleLooks || pause.For(ctx, lookEvery) != nil {
			return nil, ErrCircle
		}
	}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.waits, w)
	}, nil
}

// add reports false, and adds nothing, if w would close a circle.
func (g *GroupWaits) add(w *groupWait) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	reached := []string{w.asked}
	for i := 0; i < len(reached); i++ {
		if slices.Contains(w.held, reached[i]) {
			return false
		}
		for other := range g.waits {
			if slices.Contains(other.held, reached[i]) && !slices.Contains(reached, other.asked) {
				reached = append(reached, other.asked)
			}
		}
	}
	if g.waits == nil {
		g.waits = map[*groupWait]bool{}
	}
	g.waits[w] = true
	return true
}
