package atomicfile

import (
	"os"

	"golang.org/x/sys/unix"
)

// cached is how much of a long file's end stays in memory. More would push out
// what other programs need, and new pages cost more than reused ones.
const cached = 256 << 20

// StartWriteback sends a range of f on its way to the disk, and does not wait.
// It is a hint: a failed write is reported by the next sync.
func StartWriteback(f *os.File, offset, length int64) {
	_ = unix.SyncFileRange(int(f.Fd()), offset, length, unix.SYNC_FILE_RANGE_WRITE)
	if offset >= cached { // drops only the pages that are on the disk already
		_ = unix.Fadvise(int(f.Fd()), offset-cached, length, unix.FADV_DONTNEED)
	}
}
