package testsvc

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// SmallDisk returns a folder on a file system of its own, which takes size bytes.
// It skips the test if the user may not mount one.
func SmallDisk(t testing.TB, size int) string {
	t.Helper()
	dir := t.TempDir()
	if err := unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprint("size=", size)); err != nil {
		t.Skipf("cannot mount a small file system: %v", err)
	}
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	return dir
}

// FillDisk takes what room is left on a [SmallDisk], as another program might.
func FillDisk(t testing.TB, dir string) {
	t.Helper()
	var disk unix.Statfs_t
	must(t, unix.Statfs(dir, &disk))
	if disk.Type != unix.TMPFS_MAGIC {
		t.Fatalf("%s is not a small disk", dir)
	}
	file, err := os.OpenFile(filepath.Join(dir, "filler"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(t, err)
	defer file.Close()
	_, err = file.Write(make([]byte, disk.Bavail*uint64(disk.Bsize)))
	must(t, err)
}
