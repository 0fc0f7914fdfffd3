//go:build linux || darwin || freebsd

package sqldb

import (
	"math"

	"golang.org/x/sys/unix"
)

// freeBytes is the room on a file's disk. If that is unknown, it is plenty.
func freeBytes(path string) int64 {
	var disk unix.Statfs_t
	if unix.Statfs(path, &disk) != nil || disk.Blocks == 0 {
		return math.MaxInt64
	}
	return int64(min(float64(disk.Bavail)*float64(disk.Bsize), 1<<62))
}
