package cli

import (
	"fmt"
	"math"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/claimbus/claimbus/internal/days"
	"github.com/claimbus/claimbus/internal/phrase"
)

// Duration is a flag's positive length of time, such as 90m, 14d or 1d12h. It
// is zero if the flag is absent.
type Duration struct{ time.Duration }

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	parsed, err := days.Parse(string(text))
	if err != nil || parsed <= 0 {
		return fmt.Errorf("%q is not a positive duration such as 30s, 12h or 14d", text)
	}
	d.Duration = parsed
	return nil
}

// Size is a flag's positive number of bytes, such as 64KiB.
type Size struct{ Bytes int64 }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n == 0 || n > math.MaxInt64 {
		return fmt.Errorf("%q is not a positive size such as 64KiB", text)
	}
	s.Bytes = int64(n)
	return nil
}

// Bytes formats a size, such as "1.5 MiB".
func Bytes(n int64) string { return phrase.Bytes(n) }

// Ago says how long ago t was, such as "3 hours ago".
func Ago(t time.Time) string { return phrase.Ago(t) }

// Time formats t in UTC, to the second.
func Time(t time.Time) string { return t.UTC().Format(time.RFC3339) }
