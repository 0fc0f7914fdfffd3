package atomicfile

import (
	"os"

	"golang.org/x/sys/unix"
)

// StartWriteback sends a range of f on its way to the disk, and does not wait.
// It is a hint: a failed write is reported by the next sync.
func StartWriteback(f *os.File, offset, length int64) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE)
}
