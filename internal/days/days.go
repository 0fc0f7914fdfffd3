// Package days reads durations that may count days.
package days

import (
	"fmt"
	"strings"
	"time"
)

// Parse is time.ParseDuration with a leading number of days, as in 14d or
// 1d12h. It refuses a negative duration.
func Parse(text string) (time.Duration, error) {
	count, rest, hasDays := strings.Cut(text, "d")
	if !hasDays {
		count = "0"
		rest = text
	} else if rest == "" {
		rest = "0"
	}
	hours, badDays := time.ParseDuration(count + "h")
	d, bad := time.ParseDuration(rest)
	const longest = 100 * 365 * 24 * time.Hour
	if badDays != nil || bad != nil || strings.Trim(count, "0123456789.") != "" || d < 0 || hours > longest/24 || d > longest {
		return 0, fmt.Errorf("%.40q is not a duration of up to a century, such as 90m, 12h or 14d", text)
	}
	return 24*hours + d, nil
}
