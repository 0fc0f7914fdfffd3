package filestore

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"syscall"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/staged"
	"github.com/claimbus/claimbus/internal/atomicfile"
)

// conn goes through an os.Root, so no symbolic link leads out of the store.
type conn struct {
	root    *os.Root
	durable *durableDirs
}

// portable marks the system's errors as [staged.Conn] asks.
func portable(err error) error {
	var errno syscall.Errno
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ENOTDIR):
		return staged.Mark(err, fs.ErrNotExist)
	case !errors.As(err, &errno): // the Root's own refusal to follow a link
		return staged.Mark(err, fs.ErrPermission)
	}
	return err
}

func (c *conn) modes() (dir, file fs.FileMode, err error) {
	info, err := c.root.Stat(".")
	if err != nil {
		return 0, 0, err
	}
	dir, file = staged.Modes(info.Mode())
	return dir, file, nil
}

// shared reports whether the umask may have taken something from mode. A share
// that refuses the chmod which follows sets permissions by itself.
func shared(mode fs.FileMode) bool { return mode&0o077 != 0 }

func (c *conn) Create(name string, r io.Reader) error {
	return c.create(name, func(f *os.File) error {
		_, err := atomicfile.Copy(f, r)
		return err
	})
}

func (c *conn) create(name string, write func(*os.File) error) error {
	_, mode, err := c.modes()
	if err != nil {
		return err
	}
	f, err := c.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return portable(err)
	}
	if shared(mode) {
		_ = f.Chmod(mode)
	}
	return atomicfile.Fill(f, write)
}

// forReading does not wait for the writer of a named pipe.
const forReading = os.O_RDONLY | syscall.O_NONBLOCK

func (c *conn) open(name string, want fs.FileMode) (*os.File, int64, error) {
	f, err := c.root.OpenFile(name, forReading, 0)
	if err != nil {
		return nil, 0, portable(err)
	}
	size, err := sizeOf(f, want)
	return f, size, err
}

// sizeOf closes f unless it is of the kind wanted.
func sizeOf(f *os.File, want fs.FileMode) (int64, error) {
	info, err := f.Stat()
	if err == nil && info.Mode().Type() != want {
		err = fs.ErrNotExist
	}
	if err != nil {
		_ = f.Close()
		return 0, err
	}
	return info.Size(), nil
}

func (c *conn) openFile(name string) (*os.File, int64, error) { return c.open(name, 0) }

func (c *conn) Open(name string, offset int64) (io.ReadCloser, int64, error) {
	f, size, err := c.openFile(name)
	if err != nil {
		return nil, 0, err
	}
	return rest(f, offset, size), size, nil
}

func rest(f *os.File, offset, size int64) io.ReadCloser {
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(f, offset, max(0, size-offset)), f}
}

func (c *conn) Rename(from, to string) error {
	if err := c.root.Rename(from, to); err != nil {
		return portable(err)
	}
	return c.syncName(to)
}

func (c *conn) syncName(name string) error {
	err := c.durable.sync(c.root, path.Dir(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil // deleted already, along with its folder
	}
	return err
}

func (c *conn) Remove(name string) error {
	err := c.root.Remove(name)
	if errors.Is(err, fs.ErrExist) {
		return fs.ErrNotExist // a folder that is not empty, so no blob
	}
	return portable(err)
}

func (c *conn) ReadDir(dir string) (iter.Seq2[blobstore.Entry, error], error) {
	f, _, err := c.open(cmp.Or(dir, "."), fs.ModeDir)
	if err != nil {
		return nil, err
	}
	return func(yield func(blobstore.Entry, error) bool) {
		defer f.Close()
		for {
			infos, err := f.Readdir(512)
			for _, info := range infos {
				if entry, ok := staged.EntryOf(info); ok && !yield(entry, nil) {
					return
				}
			}
			if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) { // or went with its last key
				return
			} else if err != nil {
				yield(blobstore.Entry{}, err)
				return
			}
		}
	}, nil
}

func (c *conn) CheckDir(dir string) error {
	info, err := c.root.Lstat(dir)
	if err != nil {
		return portable(err)
	}
	if !info.IsDir() {
		return fs.ErrNotExist
	}
	return nil
}

func (c *conn) MakeDir(dir string) error {
	mode, _, err := c.modes()
	if err != nil {
		return err
	}
	if err := c.root.Mkdir(dir, mode.Perm()); err != nil {
		return portable(err)
	}
	c.durable.forget(dir)
	if shared(mode) {
		_ = c.root.Chmod(dir, mode)
	}
	if dir == staged.UploadsDir { // any other is synced by the rename that it was made for
		return c.syncName(dir)
	}
	return nil
}

func (c *conn) RemoveDir(dir string) error {
	if err := c.CheckDir(dir); err != nil { // Remove would take a file too
		return err
	}
	return portable(c.root.Remove(dir))
}
