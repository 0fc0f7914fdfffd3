package console

import (
	"fmt"
	"math"
	"strings"
	"time"
)

// reading is a value at a time.
type reading struct {
	time  time.Time
	value int64
}

// chart is a line, drawn in a box of 1000 by 100 that the page stretches.
type chart struct {
	Title, Tone string
	Summary     string   // for those who cannot see it
	Y, X        []string // labels, from the top and from the left
	Line, Area  string   // SVG paths
	End         string
	Spots       []spot
}

// spot is the strip over which a reading's tooltip shows.
type spot struct {
	X, Width float64
	Text     string
}

// unit is how a chart's values are counted and written.
type unit struct {
	base   float64
	format func(int64) string
}

var (
	inLetters = unit{1000, func(n int64) string { return number(n) }}
	inBytes   = unit{1024, byteSize}
)

// ceiling is a round number of at least n, whose half is round too.
func (u unit) ceiling(n int64) int64 {
	for scale := 1.0; ; scale *= u.base {
		for _, step := range []float64{2, 4, 6, 10, 20, 40, 60, 80, 120, 160, 200, 300, 400, 600, 800, 1000} {
			if top := step * scale; top >= float64(n) {
				return int64(min(top, math.MaxInt64/2))
			}
		}
	}
}

// drawChart takes readings in the order of time. With fewer than two, it has no line.
func drawChart(title, tone string, u unit, readings []reading) chart {
	c := chart{Title: title, Tone: tone}
	if len(readings) < 2 {
		return c
	}
	first, last := readings[0], readings[len(readings)-1]
	span := max(last.time.Sub(first.time), time.Second)
	var highest int64
	for _, r := range readings {
		highest = max(highest, r.value)
	}
	top := u.ceiling(highest)

	points := make([]string, len(readings))
	left := 0.0
	for i, r := range readings {
		x := 1000 * float64(r.time.Sub(first.time)) / float64(span)
		points[i] = fmt.Sprintf("%.1f %.1f", x, 100-100*float64(r.value)/float64(top))
		next := readings[min(i+1, len(readings)-1)]
		right := (x + 1000*float64(next.time.Sub(first.time))/float64(span)) / 2
		c.Spots = append(c.Spots, spot{left, right - left, u.format(r.value) + " on " + r.time.UTC().Format("2 Jan, 15:04 UTC")})
		left = right
	}
	c.Line = "M" + strings.Join(points, "L")
	c.Area = c.Line + "V100H0Z"
	c.End = "M" + points[len(points)-1] + "h0"
	c.Summary = fmt.Sprintf("%s: from %s on %s to %s, and at most %s.", title, u.format(first.value), utc(first.time), u.format(last.value), u.format(highest))
	c.Y = []string{u.format(top), u.format(top / 2), "0"}
	if highest == 0 {
		c.Y = []string{"", "", "0"}
	}
	layout := "2 Jan"
	if span < 72*time.Hour {
		layout = "Mon 15:04"
	}
	for i := range 4 {
		c.X = append(c.X, first.time.Add(span*time.Duration(i)/3).UTC().Format(layout))
	}
	return c
}
