package filestore

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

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
	switch {
	case err == nil:
		return nil
	case errors.Is(err, syscall.ENOTDIR):
		return staged.Mark(err, fs.ErrNotExist)
	case strings.HasSuffix(err.Error(), "path escapes from parent"): // os has no error value for this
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

// openFile opens a blob, and returns its size.
func (c *conn) openFile(name string) (*os.File, int64, error) {
	f, err := lookUp(name, func(name string) (*os.File, error) { return c.root.OpenFile(name, forReading, 0) })
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fs.ErrNotExist
	}
	if err != nil {
		_ = f.Close()
		return nil, 0, err
	}
	return f, info.Size(), nil
}

func (c *conn) Open(name string, offset int64) (io.ReadCloser, int64, error) {
	f, size, err := c.openFile(name)
	if err != nil {
		return nil, 0, err
	}
	return struct {
		io.Reader
		io.Closer
	}{io.NewSectionReader(f, offset, max(0, size-offset)), f}, size, nil
}

func (c *conn) Rename(from, to string) error {
	if err := c.move(from, to); err != nil {
		return err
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
	if err := portable(c.root.Remove(replacementOf(name))); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	err := c.root.Remove(name)
	if errors.Is(err, fs.ErrExist) {
		return fs.ErrNotExist // a folder that is not empty, so no blob
	}
	return portable(err)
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
