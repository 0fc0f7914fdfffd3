//go:build !linux && !darwin && !freebsd && !windows

package sqldb

import (
	"math"
	"net/url"
)

// freeBytes is unknown here, which leaves the reserve as the only guard.
func freeBytes(string) int64 { return math.MaxInt64 }

// fileID differs for a copy of a file.
func fileID(path string) (string, error) { return url.PathEscape(path), nil }
