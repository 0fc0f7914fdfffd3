package filestore

import (
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// OpenDirectly takes one system call where an os.Root takes two for each folder
// on the way. It follows no symbolic link at all.
func (f *folder) OpenDirectly(name string, offset int64) (io.ReadCloser, int64, error) {
	path := f.path + "/" + name
	fd, err := unix.Openat2(unix.AT_FDCWD, path, &unix.OpenHow{Flags: uint64(forReading | unix.O_CLOEXEC), Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, 0, err
	}
	file := os.NewFile(uintptr(fd), path)
	size, err := sizeOf(file, 0)
	return rest(file, offset, size), size, err
}
