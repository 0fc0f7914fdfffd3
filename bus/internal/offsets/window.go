package offsets

import (
	"cmp"
	"slices"
)

// Window is one reader's records of one log. Its memory follows the number of
// unfinished records, however far apart they are.
type Window struct {
	before   Progress // of earlier readers; Open has only what is yet to be fetched
	fetched  int64    // the offset after the last that was
	slots    []slot
	finished int // slots that are
}

type slot struct {
	offset   int64
	finished bool
}

// Resume returns a window that expects records from p.Lowest on.
func Resume(p Progress) *Window {
	p.Open = slices.Clone(p.Open)
	return &Window{before: p, fetched: p.Lowest()}
}

// Fetched is the lowest offset that [Window.Add] takes.
func (w *Window) Fetched() int64 { return w.fetched }

// Add takes in the next record, and reports whether it is unfinished. Offsets
// that it skips have no record, and count as finished.
func (w *Window) Add(offset int64) bool {
	w.fetched = offset + 1
	for len(w.before.Open) > 0 && w.before.Open[0].To <= offset {
		w.before.Open = w.before.Open[1:]
	}
	wasOpen := len(w.before.Open) > 0 && w.before.Open[0].From <= offset
	if offset < w.before.Next && !wasOpen {
		return false
	}
	w.slots = append(w.slots, slot{offset: offset})
	return true
}

// Finish records that a record needs no further delivery.
func (w *Window) Finish(offset int64) {
	i, found := slices.BinarySearchFunc(w.slots, offset, func(s slot, offset int64) int { return cmp.Compare(s.offset, offset) })
	if !found || w.slots[i].finished {
		return
	}
	w.slots[i].finished = true
	w.finished++
	if w.finished > len(w.slots)/2 {
		w.slots = slices.DeleteFunc(w.slots, func(s slot) bool { return s.finished })
		w.finished = 0
	}
}

// Earlier is how many earlier readers may have delivered a record. It is not
// exact when there may have been more.
func (w *Window) Earlier(offset int64) (readers int, exact bool) {
	for _, reached := range w.before.Reached {
		if offset < reached {
			readers++
		}
	}
	return readers, readers < len(w.before.Reached)
}

// Progress is what to commit before this reader delivers records below reach.
func (w *Window) Progress(reach int64) Progress {
	p := Progress{Next: max(w.fetched, w.before.Next)}
	for _, s := range w.slots {
		if !s.finished {
			p.Open = extend(p.Open, Run{s.offset, s.offset + 1})
		}
	}
	for _, run := range w.before.Open {
		p.Open = extend(p.Open, Run{max(run.From, w.fetched), run.To})
	}
	for n, reached := range w.before.Reached {
		p.Reached[n] = max(reached, reach)
		reach = min(reach, reached)
	}
	return p
}
