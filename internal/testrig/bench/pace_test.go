package bench

import (
	"fmt"
	"time"
)

// cost is what some work took.
type cost struct{ wall, cpu time.Duration }

func costOf(work func()) cost {
	wall, cpu := timed(work)
	return cost{wall, cpu}
}

// fill repeats run with a growing count until it takes most of budget. It
// returns the last count, and the time that run gave for it.
func fill(budget time.Duration, count int, run func(count int) time.Duration) (int, time.Duration) {
	for {
		wall := run(count)
		if wall >= budget*2/3 {
			return count, wall
		}
		count = max(count+1, int(float64(count)*min(20, budget.Seconds()/wall.Seconds())))
	}
}

// series is one contender's figures, a sample from each round.
type series struct{ rate, cpu samples }

func (s *series) add(count int, c cost) {
	s.rate = append(s.rate, float64(count)/c.wall.Seconds())
	s.cpu = append(s.cpu, float64(c.cpu.Microseconds())/float64(count))
}

// ratios divides round by round, which cancels the machine's slow spells.
func ratios(over, under samples) samples {
	all := make(samples, len(over))
	for i := range all {
		all[i] = over[i] / under[i]
	}
	return all
}

// sheet keeps a table until its end, since the testing package prints a line
// after each sub-benchmark.
type sheet struct {
	title   string
	columns []string
	rows    [][]string
}

func newSheet(title string, columns ...string) *sheet { return &sheet{title: title, columns: columns} }

func (s *sheet) add(cells ...string) { s.rows = append(s.rows, cells) }

func (s *sheet) print() {
	if len(s.rows) == 0 {
		return
	}
	table(s.title, s.columns...)
	for _, cells := range s.rows {
		row(cells...)
	}
	fmt.Println()
}

// await polls until done, and gives up on a run that is stuck.
func await(what string, done func() bool) {
	for deadline := time.Now().Add(3 * time.Minute); !done(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			panic("gave up waiting for " + what)
		}
	}
}
