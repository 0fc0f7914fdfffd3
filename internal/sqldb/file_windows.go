package sqldb

import (
	"fmt"
	"os"
	"syscall"
)

// fileID is a file's creation time, which a copy does not share.
func fileID(path string) (string, error) {
	file, err := os.Stat(path)
	if err != nil {
		return "", err
	}
	return fmt.Sprint(file.Sys().(*syscall.Win32FileAttributeData).CreationTime.Nanoseconds()), nil
}
