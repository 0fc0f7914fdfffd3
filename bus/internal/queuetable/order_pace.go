package queuetable

import (
	"context"
	"sync"
	"time"
)

// Where handlers are quick, the database sets the rate, and order costs it a lock
// for each run and a second write for each message that has to wait in its line.
// So a reader whose runs end quickly looks further ahead, to make longer runs of
// fewer groups. And while it holds many, it leaves their next messages at the front.
// With slow handlers it does neither, since those need as many groups as can be had.
const (
	// quickRun is how long a quick run lasts at most.
	quickRun = 100 * time.Millisecond
	// lookAhead is how many batches of the front are read at once, up to maxLookAhead messages.
	lookAhead, maxLookAhead = 64, 4096
	// aloneAfter is how long a reader does not look ahead, once another has taken what it saw.
	aloneAfter = time.Second
	// runsInBatch is the fewest runs that a batch is planned to have.
	runsInBatch = 16
	// manyRuns keep a consumer busy.
	manyRuns = 12
)

// pacer follows the runs that a reader holds.
type pacer struct {
	ended chan struct{} // a run has

	mu    sync.Mutex
	began map[*run]time.Time
	quick bool // whether the last run to end was
	freed bool // whether a line has been left with its row since the last call of lines
}

func newPacer() *pacer {
	return &pacer{ended: make(chan struct{}, 1), began: map[*run]time.Time{}}
}

func (p *pacer) begin(runs map[int64]*run) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	for _, run := range runs {
		p.began[run] = now
	}
}

// end forgets runs. freed says that some of their lines have kept their rows.
func (p *pacer) end(runs []*run, freed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.freed = p.freed || freed
	for _, run := range runs {
		p.quick = time.Since(p.began[run]) < quickRun
		delete(p.began, run)
	}
	select {
	case p.ended <- struct{}{}:
	default:
	}
}

func (p *pacer) isQuick() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.quick
}

// lines returns those that are held, and whether any was freed since the last call.
func (p *pacer) lines() (held map[int64]bool, freed bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	held = make(map[int64]bool, len(p.began))
	for run := range p.began {
		held[run.line] = true
	}
	freed = p.freed
	p.freed = false
	return held, freed
}

// look says whether runs are quick, and which lines are worth waiting for.
func (p *pacer) look() (quick bool, soonFree map[int64]bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	select {
	case <-p.ended:
	default:
	}
	if !p.quick {
		return false, nil
	}
	soonFree = map[int64]bool{}
	since := time.Now().Add(-quickRun)
	for run, began := range p.began {
		if began.After(since) {
			soonFree[run.line] = true
		}
	}
	if len(soonFree) < manyRuns {
		return true, nil
	}
	return true, soonFree
}

// awaitEnd returns once a run has ended since the last look, or none can be quick any more.
func (p *pacer) awaitEnd(ctx context.Context) {
	select {
	case <-p.ended:
	case <-time.After(quickRun):
	case <-ctx.Done():
	}
}
