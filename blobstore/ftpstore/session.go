package ftpstore

import (
	"bytes"
	"io"
	"iter"
	"math"
	"path"

	"github.com/jlaffaye/ftp"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/remote"
	"github.com/claimbus/claimbus/blobstore/internal/staged"
)

// session is a [remote.Session].
type session struct {
	server *ftp.ServerConn
	line   *remote.Line
	root   string // absolute
}

func (s *session) path(name string) string { return path.Join(s.root, name) }

func (s *session) Ping() error  { return s.server.NoOp() }
func (s *session) Close() error { return s.server.Quit() }

func (s *session) Create(name string, r io.Reader) error {
	return plainly(s.server.Stor(s.path(name), r))
}

func (s *session) Size(name string) (size int64, err error) {
	err = s.resolve(s.path(name), ftp.EntryTypeFile, func() (err error) {
		size, err = s.server.FileSize(s.path(name))
		return err
	})
	return size, err
}

func (s *session) Open(name string, offset int64) (io.ReadCloser, int64, error) {
	size, err := s.Size(name)
	if err != nil {
		return nil, 0, err
	}
	if offset >= size { // some servers refuse to start there
		return io.NopCloser(bytes.NewReader(nil)), size, nil
	}
	body, err := s.server.RetrFrom(s.path(name), uint64(offset))
	if err != nil {
		return nil, 0, s.onFile(name, err)
	}
	return &download{body: body, line: s.line}, size, nil
}

// onFile explains the failure of a command on a file.
func (s *session) onFile(name string, err error) error {
	if refused(err) && !saysMissing(err) {
		if _, missing := s.Size(name); missing != nil {
			return missing
		}
	}
	return plainly(err)
}

type download struct {
	body  *ftp.Response
	line  *remote.Line
	ended bool
}

func (d *download) Read(p []byte) (int, error) {
	n, err := d.body.Read(p)
	d.ended = err != nil
	return n, err
}

// Close gives up the session if the download is unfinished: servers disagree
// on how many replies that brings.
func (d *download) Close() error {
	if !d.ended {
		d.line.Cut()
		return nil
	}
	return d.body.Close()
}

func (s *session) Rename(from, to string) error {
	return plainly(s.server.Rename(s.path(from), s.path(to)))
}

func (s *session) Remove(name string) error { return s.onFile(name, s.server.Delete(s.path(name))) }

func (s *session) ReadDir(dir string) (iter.Seq2[blobstore.Entry, error], error) {
	listed, err := s.list(s.path(dir))
	if err != nil {
		return nil, err
	}
	entries := make([]blobstore.Entry, 0, len(listed))
	for _, e := range listed {
		if e.Type == ftp.EntryTypeLink {
			continue
		}
		// A plain LIST is by the minute, in a time zone that it does not name.
		// That could make a live upload look abandoned.
		if dir == staged.UploadsDir && e.Type == ftp.EntryTypeFile && !s.server.IsTimePreciseInList() {
			if e.Time, err = s.server.GetTime(s.path(path.Join(dir, e.Name))); refused(err) {
				continue // finished since
			} else if err != nil {
				return nil, err
			}
		}
		entries = append(entries, blobstore.Entry{
			Key: e.Name, IsDir: e.Type == ftp.EntryTypeFolder, Size: int64(min(e.Size, math.MaxInt64)), Modified: e.Time,
		})
	}
	return staged.Entries(entries), nil
}

func (s *session) CheckDir(dir string) error { return s.enter(s.path(dir)) }
func (s *session) MakeDir(dir string) error  { return plainly(s.server.MakeDir(s.path(dir))) }

func (s *session) RemoveDir(dir string) error {
	// Some servers will not remove the folder that the session is in.
	if err := s.server.ChangeDir(s.root); err != nil {
		return err
	}
	return plainly(s.server.RemoveDir(s.path(dir)))
}
