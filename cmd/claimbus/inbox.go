package main

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/claimbus/claimbus/internal/atomicfile"
)

// No received name starts with a dot, so these are the inbox's own.
const (
	partialPrefix = ".claimbus-partial-"
	lockName      = ".claimbus-lock"
	// abandonedAfter is how long a partial file lies idle before its writer is
	// taken for dead. If it is not, its message stays on the queue.
	abandonedAfter = time.Hour
)

// inbox is a folder that received files are added to. Processes may share it.
type inbox struct {
	dir  string
	link func(from, to string) error
}

// openInbox makes the folder, proves that it can be written, and removes what
// killed receivers left.
func openInbox(dir string) (*inbox, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	dir, err := filepath.EvalSymlinks(dir) // as filepath.Join misreads "symlink/.."
	if err != nil {
		return nil, err
	}
	in := &inbox{dir: dir, link: os.Link}
	probe, err := in.createPartial()
	if err != nil {
		return nil, err
	}
	if err := errors.Join(probe.Close(), os.Remove(probe.Name())); err != nil {
		return nil, err
	}
	entries, _ := os.ReadDir(dir) // tidying is not worth failing for
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), partialPrefix) {
			continue
		}
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
	return in, nil
}

func (in *inbox) createPartial() (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(in.dir, partialPrefix+rand.Text()), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return nil, &fs.PathError{Op: "create a file in", Path: in.dir, Err: errors.Unwrap(err)}
	}
	return f, nil
}

// save durably writes r under the first form of name that is free, or that has
// the same content already.
func (in *inbox) save(name string, r io.Reader) (path string, existed bool, err error) {
	partial, err := in.createPartial()
	if err != nil {
		return "", false, err
	}
	defer os.Remove(partial.Name())
	var size int64
	err = atomicfile.Fill(partial, func(f *os.File) (err error) {
		size, err = atomicfile.Copy(f, r)
		return err
	})
	if err != nil {
		return "", false, err
	}

	name = safeName(name, runtime.GOOS == "windows")
	for n := 1; ; n++ {
		path = filepath.Join(in.dir, numbered(name, n))
		err := in.publish(partial.Name(), path)
		taken := errors.Is(err, fs.ErrExist)
		if taken && !sameContent(partial.Name(), path, size) {
			continue
		}
		if err == nil || taken {
			err = atomicfile.SyncDir(os.Open, in.dir)
		}
		return path, taken, err
	}
}

// publish gives a file a name, unless anything has that name, even a dangling link.
func (in *inbox) publish(partial, path string) error {
	err := in.link(partial, path)
	if err == nil || errors.Is(err, fs.ErrExist) {
		return err
	}
	// FAT and some shares have no hard links, and a rename replaces its target.
	lock := flock.New(filepath.Join(in.dir, lockName))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer lock.Close()
	if _, err := os.Lstat(path); err == nil {
		return fs.ErrExist
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.Rename(partial, path)
}

// sameContent is false in any doubt, which costs only a second copy.
func sameContent(ours, theirs string, size int64) bool {
	if info, err := os.Lstat(theirs); err != nil || !info.Mode().IsRegular() || info.Size() != size {
		return false
	}
	a, err := os.Open(ours)
	if err != nil {
		return false
	}
	defer a.Close()
	b, err := os.Open(theirs)
	if err != nil {
		return false
	}
	defer b.Close()
	chunk := min(size, 256<<10)
	bufA, bufB := make([]byte, chunk), make([]byte, chunk)
	for left := size; left > 0; left -= chunk {
		n := min(left, chunk)
		_, errA := io.ReadFull(a, bufA[:n])
		_, errB := io.ReadFull(b, bufB[:n])
		if errA != nil || errB != nil || !bytes.Equal(bufA[:n], bufB[:n]) {
			return false
		}
	}
	return true
}
