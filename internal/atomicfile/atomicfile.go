// Package atomicfile writes local files durably, and whole or not at all.
//
// [Write] fills a temporary file beside the target, syncs it, renames it into place
// and syncs the folder. So a reader sees the old file or the new one, and a write
// that returned nil survives a power cut.
package atomicfile

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// Write creates or replaces the file at path with what write puts in a
// temporary file beside it. The umask applies to perm. If write fails, path is
// left as it was. Once Write returns nil, the file survives a power cut.
func Write(path string, perm fs.FileMode, write func(*os.File) error) error {
	// Not filepath.Dir, whose cleaning misreads "symlink/..".
	dir, _ := filepath.Split(path)
	temp := dir + ".claimbus-" + rand.Text()
	f, err := os.OpenFile(temp, os.O_RDWR|os.O_CREATE|os.O_EXCL, perm)
	if err != nil {
		return &fs.PathError{Op: "create", Path: path, Err: errors.Unwrap(err)}
	}
	defer os.Remove(temp) // also if write panics
	if err := Fill(f, write); err != nil {
		return err
	}
	if err := os.Rename(temp, path); err != nil {
		return err
	}
	err = SyncDir(os.Open, dir+".")
	if errors.Is(err, fs.ErrPermission) {
		return nil // a drop folder, which may be written but not opened
	}
	return err
}

// Fill calls write, then syncs f. It always closes f.
func Fill(f *os.File, write func(*os.File) error) error {
	defer f.Close()
	if err := write(f); err != nil {
		return err
	}
	if err := f.Sync(); err != nil {
		return err
	}
	return f.Close() // a network share may report a failed write only now
}

// SyncDir makes the names in a folder durable. open is os.Open, or the Open
// of an os.Root.
func SyncDir(open func(string) (*os.File, error), dir string) error {
	if runtime.GOOS == "windows" {
		return nil // a folder opened for reading cannot be flushed
	}
	f, err := open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	err = f.Sync()
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		return nil // some shares leave folders to their server
	}
	return err
}
