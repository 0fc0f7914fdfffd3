//go:build darwin || freebsd

package sqldb

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// fileID is a file's inode and birth time, which are the same by every path.
func fileID(path string) (string, error) {
	var file unix.Stat_t
	err := unix.Stat(path, &file)
	return fmt.Sprintf("%d/%d", file.Ino, file.Btim.Nano()), err
}
