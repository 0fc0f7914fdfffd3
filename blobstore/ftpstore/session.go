package ftpstore

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/blobstore/internal/staged"
)

// session is a remote.Session.
type session struct {
	server *client
	root   string // absolute
}

func (s *session) path(name string) string { return path.Join(s.root, name) }

func (s *session) Ping() error {
	_, err := s.server.do("NOOP")
	return err
}

func (s *session) Close() error {
	_, err := io.WriteString(s.server.control, "QUIT\r\n")
	return errors.Join(err, s.server.control.Close())
}

func (s *session) Create(name string, r io.Reader) error {
	data, err := s.server.start(0, "STOR", s.path(name))
	if err != nil {
		return byWords(err)
	}
	return data.upload(r)
}

// ask runs a command on a file, and returns the text of its reply.
func (s *session) ask(verb, name string) (text string, err error) {
	err = s.onName(s.path(name), file, func() (err error) {
		text, err = s.server.do(verb, s.path(name))
		return err
	})
	return strings.TrimSpace(text), err
}

func (s *session) Size(name string) (int64, error) {
	text, err := s.ask("SIZE", name)
	if err != nil {
		return 0, err
	}
	size, err := strconv.ParseUint(text, 10, 63)
	if err != nil {
		return 0, fmt.Errorf("the reply to SIZE is no size: %.200q", text)
	}
	return int64(size), nil
}

func (s *session) Open(name string, offset int64) (io.ReadCloser, int64, error) {
	size, err := s.Size(name)
	if err != nil {
		return nil, 0, err
	}
	if offset >= size { // some servers refuse to start there
		return io.NopCloser(bytes.NewReader(nil)), size, nil
	}
	data, err := s.server.start(offset, "RETR", s.path(name))
	if err != nil {
		return nil, 0, s.explain(name, err)
	}
	return &download{data: data}, size, nil
}

// explain gives its kind to the failure of a command on a file. SIZE is the
// cheapest way to learn whether the file is there.
func (s *session) explain(name string, err error) error {
	if !refused(err) {
		return err
	}
	if _, missing := s.Size(name); missing != nil {
		return missing
	}
	return byWords(err)
}

type download struct {
	data  *transfer
	ended bool
}

func (d *download) Read(p []byte) (int, error) {
	n, err := d.data.Read(p)
	d.ended = err != nil
	return n, err
}

// Close gives up the session if the download is unfinished: servers disagree
// on how many replies that brings.
func (d *download) Close() error {
	if !d.ended {
		d.data.client.line.Cut()
		return nil
	}
	_, err := d.data.finish(nil)
	return err
}

func (s *session) Rename(from, to string) (err error) {
	for range looks {
		if _, _, err := s.server.send(goOn, "RNFR", s.path(from)); err != nil {
			return byWords(err)
		}
		_, err = s.server.do("RNTO", s.path(to))
		if !refused(err) || says(err, missingPhrases...) || says(err, deniedPhrases...) {
			return byWords(err)
		}
		if gone := s.CheckDir(path.Dir(to)); gone != nil {
			return gone
		}
	}
	return err
}

func (s *session) Remove(name string) error {
	_, err := s.server.do("DELE", s.path(name))
	return s.explain(name, err)
}

func (s *session) ReadDir(dir string) (iter.Seq2[blobstore.Entry, error], error) {
	listed, partial := s.list(s.path(dir))
	if partial != nil && (listed == nil || !errors.Is(partial, staged.ErrPartial)) {
		return nil, partial
	}
	entries := make([]blobstore.Entry, 0, len(listed))
	for _, e := range listed {
		if e.kind == other {
			continue
		}
		// A time that is hours off could make a live upload look abandoned.
		if dir == staged.UploadsDir && e.kind == file && !e.exact {
			modified, err := s.modified(path.Join(dir, e.name))
			if errors.Is(err, fs.ErrNotExist) {
				continue // finished since
			} else if err != nil {
				return nil, err
			}
			e.modified = modified
		}
		entries = append(entries, blobstore.Entry{Key: e.name, IsDir: e.kind == folder, Size: e.size, Modified: e.modified})
	}
	return staged.Entries(entries), partial
}

func (s *session) modified(name string) (time.Time, error) {
	text, err := s.ask("MDTM", name)
	if err != nil {
		return time.Time{}, err
	}
	return time.Parse(exactTime, text)
}

func (s *session) CheckDir(dir string) error { return s.enter(s.path(dir)) }

func (s *session) MakeDir(dir string) error {
	_, err := s.server.do("MKD", s.path(dir))
	return byWords(err)
}

func (s *session) RemoveDir(dir string) error {
	// Some servers will not remove the folder that the session is in.
	if _, err := s.server.do("CWD", s.root); err != nil {
		return err
	}
	_, err := s.server.do("RMD", s.path(dir))
	return byWords(err)
}
