package sqldb

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// fileID is a file's inode and birth time, which are the same by every path and
// in every container. The device's number would change with a restart.
func fileID(path string) (string, error) {
	var file unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_INO|unix.STATX_BTIME, &file) == nil && file.Mask&unix.STATX_BTIME != 0 {
		return fmt.Sprintf("%d/%d.%d", file.Ino, file.Btime.Sec, file.Btime.Nsec), nil
	}
	var plain unix.Stat_t
	err := unix.Stat(path, &plain)
	return fmt.Sprint(plain.Ino), err
}
