package sftpstore

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"path"
	"sync"

	"github.com/pkg/sftp"
	"golang.org/x/crypto/ssh"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/staged"
)

const (
	// syncStep bounds what one sync has to write, so that it ends within the timeout.
	syncStep = 256 << 20
	// A smallFile is moved in one piece.
	smallFile = 256 << 10
)

var sources = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, smallFile) }}

// session is a remote.Session.
type session struct {
	conn              *ssh.Client
	client            *sftp.Client
	root              string
	packetSize        int
	dirMode, fileMode fs.FileMode
}

func (s *session) path(name string) string { return path.Join(s.root, name) }

func (s *session) Close() error { return s.conn.Close() }

func (s *session) Ping() error {
	_, err := s.client.Stat(s.root)
	return err
}

func (s *session) has(extension string) bool {
	_, ok := s.client.HasExtension(extension)
	return ok
}

func (s *session) canSync() bool { return s.has("fsync@openssh.com") }

func (s *session) Create(name string, r io.Reader) error {
	f, err := s.client.OpenFile(s.path(name), os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	defer f.Close()
	_ = f.Chmod(s.fileMode) // a server that refuses sets permissions by itself
	source := sources.Get().(*bufio.Reader)
	source.Reset(r)
	defer func() { source.Reset(nil); sources.Put(source) }()
	switch start, err := source.Peek(smallFile); err {
	case io.EOF: //nolint:errorlint // only a bare EOF is the end
		_, err = f.Write(start) // which starts no more goroutines than it needs
		if err = s.synced(f, err); err != nil {
			return err
		}
	case nil:
		for written := int64(syncStep); written == syncStep; {
			written, err = f.ReadFromWithConcurrency(io.LimitReader(source, syncStep), 0)
			if err = s.synced(f, err); err != nil {
				return err
			}
		}
	default:
		return err
	}
	return f.Close()
}

// synced follows a write that ended in err with a sync, and explains the failure
// of either.
func (s *session) synced(f *sftp.File, err error) error {
	if err == nil && s.canSync() {
		err = f.Sync()
	}
	if _, fromServer := errors.AsType[*sftp.StatusError](err); fromServer {
		return fmt.Errorf("the server could not write; its disk or quota may be full: %w", err)
	}
	return err
}

func (s *session) Size(name string) (int64, error) { return fileSize(s.client.Stat(s.path(name))) }

func fileSize(info fs.FileInfo, err error) (int64, error) {
	if err != nil {
		return 0, err
	}
	if !info.Mode().IsRegular() {
		return 0, fs.ErrNotExist
	}
	return info.Size(), nil
}

func (s *session) Rename(from, to string) error {
	rename := s.client.Rename // which by the standard does not replace
	if s.has("posix-rename@openssh.com") {
		rename = s.client.PosixRename
	}
	err := rename(s.path(from), s.path(to))
	if err == nil {
		return s.syncName(to)
	}
	// Some servers answer every failure alike.
	if errors.Is(s.CheckDir(path.Dir(to)), fs.ErrNotExist) {
		return staged.Mark(err, fs.ErrNotExist)
	}
	return err
}

// syncName syncs the folder of name, on a server that lets a folder be opened
// and synced like a file, as OpenSSH does.
func (s *session) syncName(name string) error {
	if !s.canSync() {
		return nil
	}
	err := s.syncDir(path.Dir(name))
	if err == nil || errors.Is(err, fs.ErrNotExist) { // deleted already, along with its folder
		return nil
	}
	// A failing disk and a server that syncs no folder answer alike, but the
	// second refuses every folder.
	if refused(err) && refused(s.syncDir("")) {
		return nil
	}
	return fmt.Errorf("sync the folder: %w", err)
}

func (s *session) syncDir(dir string) error {
	f, err := s.client.Open(s.path(dir))
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// refused reports whether err is the server's answer, and no fault of the connection.
func refused(err error) bool {
	_, answered := errors.AsType[*sftp.StatusError](err)
	return answered || errors.Is(err, fs.ErrPermission)
}

// explain turns a refusal into fs.ErrNotExist if the name is of another type than
// the call needs, or lies below a file. ProFTPD calls both a lack of permission.
func (s *session) explain(name string, want fs.FileMode, err error) error {
	if !refused(err) {
		return err
	}
	for ; name != "." && name != ""; name = path.Dir(name) {
		info, failed := s.client.Stat(s.path(name))
		switch {
		case failed == nil && info.Mode().Type() != want:
			return fs.ErrNotExist
		case !refused(failed):
			return err
		}
		want = fs.ModeDir
	}
	return err
}

func (s *session) Remove(name string) error { return s.explain(name, 0, s.client.Remove(s.path(name))) }

func (s *session) ReadDir(dir string) (iter.Seq2[blobstore.Entry, error], error) {
	infos, err := s.readDir(dir)
	if err != nil {
		return nil, err
	}
	entries := make([]blobstore.Entry, 0, len(infos))
	for _, info := range infos {
		if entry, ok := staged.EntryOf(info); ok {
			entries = append(entries, entry)
		}
	}
	return staged.Entries(entries), nil
}

func (s *session) readDir(dir string) ([]fs.FileInfo, error) {
	const looks = 3 // the folder may come and go in between
	for range looks {
		infos, err := s.client.ReadDir(s.path(dir))
		if err == nil && len(infos) == 0 {
			// OpenSSH lists a folder that may be read, but not entered, as empty.
			if _, err := s.client.Stat(s.path(dir) + "/."); errors.Is(err, fs.ErrPermission) {
				return nil, err
			}
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return infos, s.explain(dir, fs.ModeDir, err)
		}
		// A server may say "no such file" in mid-listing, of one entry.
		if err := s.CheckDir(dir); err != nil {
			return nil, err
		}
	}
	return nil, errors.New(`the server answers "no such file" when it lists a folder that exists`)
}

func (s *session) CheckDir(dir string) error {
	info, err := s.client.Stat(s.path(dir))
	if err == nil && !info.IsDir() {
		return fs.ErrNotExist
	}
	return err
}

func (s *session) MakeDir(dir string) error {
	if err := s.client.Mkdir(s.path(dir)); err != nil {
		return err
	}
	_ = s.client.Chmod(s.path(dir), s.dirMode) // as in Create
	return s.syncName(dir)
}

func (s *session) RemoveDir(dir string) error { return s.client.RemoveDirectory(s.path(dir)) }
