// Package phrase puts numbers and times into words, in the same way for the
// commands and for package ops.
package phrase

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"
)

// Count is a number with its noun, such as "1 letter" or "2 letters".
func Count[N ~int | ~int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Bytes formats a size, such as "1.5 MiB".
func Bytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// Ago says how long ago t was, such as "3 hours ago".
func Ago(t time.Time) string {
	if t.IsZero() {
		return "never"
	}
	if time.Since(t).Abs() < time.Second { // for which humanize says "now"
		return "just now"
	}
	return humanize.Time(t)
}
