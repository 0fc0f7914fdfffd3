package sqldb

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/windows"
)

// freeBytes is the room on a file's disk. If that is unknown, it is plenty.
func freeBytes(path string) int64 {
	var free uint64
	folder, err := windows.UTF16PtrFromString(filepath.Dir(path))
	if err != nil || windows.GetDiskFreeSpaceEx(folder, &free, nil, nil) != nil {
		return math.MaxInt64
	}
	return int64(min(free, math.MaxInt64))
}

// fileID is a file's creation time, which a copy does not share.
func fileID(path string) (string, error) {
	file, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	return fmt.Sprint(file.Sys().(*syscall.Win32FileAttributeData).CreationTime.Nanoseconds()), nil
}
