package blobstore

import (
	"errors"
	"time"
)

// A download must bring leastProgress bytes for each window of time that it
// spends waiting for the store. That is about 70 bytes a second, far below any
// link that works. One that does not is cut and resumed, with twice the window,
// since a driver may hand over nothing until it has a large block.
const (
	leastProgress = 4 << 10
	firstWindow   = time.Minute
	maxStalls     = 3
	// Opening may wait long for a free connection, which is no fault of the store.
	mostForOpening = 10 * time.Second
)

var errStalled = errors.New("the download has all but stopped")

// pace judges a download's progress. Time between reads does not count, so a
// slow reader is never taken for a slow store.
type pace struct {
	waited time.Duration // in this window
	gained int           // likewise
	stalls int           // windows in a row without progress
}

func (p *pace) window() time.Duration { return firstWindow << p.stalls }

func (p *pace) opened(waited time.Duration) { p.waited += min(waited, mostForOpening) }

// read counts a read, and reports whether the download has stalled.
func (p *pace) read(n int, waited time.Duration) (stalled bool) {
	p.gained += n
	p.waited += waited
	if p.gained >= leastProgress {
		*p = pace{}
	}
	if p.waited < p.window() {
		return false
	}
	*p = pace{stalls: p.stalls + 1}
	return true
}
