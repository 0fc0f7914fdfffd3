//go:build !linux

package atomicfile

import "os"

// StartWriteback is a hint that only Linux takes.
func StartWriteback(*os.File, int64, int64) {}
