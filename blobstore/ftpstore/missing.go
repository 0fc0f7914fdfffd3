package ftpstore

import (
	"errors"
	"io/fs"
	"path"
	"slices"

	"github.com/claimbus/claimbus/blobstore/internal/staged"
)

// looks is how often a refused command is tried while its name seems to be
// there, since a name may come and go between two commands.
const looks = 3

// enter changes to a folder, given by its absolute path.
func (s *session) enter(dir string) error {
	return s.onName(dir, folder, func() error {
		_, err := s.server.do("CWD", dir)
		return err
	})
}

// onName runs a command on an absolute path. Its error wraps fs.ErrNotExist only
// if the server has shown that nothing of that kind has the name.
func (s *session) onName(name string, kind fileKind, command func() error) error {
	for look := 1; ; look++ {
		refusal := command()
		if !refused(refusal) {
			return refusal
		}
		missing, err := s.isMissing(name, kind, refusal)
		switch {
		case errors.Is(err, fs.ErrNotExist), missing: // the first is a folder above it
			return staged.Mark(refusal, fs.ErrNotExist)
		case err != nil:
			return err
		case look == looks:
			return byWords(refusal)
		}
	}
}

// isMissing finds out by the cheapest means whether that is why a command was refused.
func (s *session) isMissing(name string, kind fileKind, refusal error) (bool, error) {
	above := path.Dir(name)
	switch {
	case name == "/":
		return false, nil
	case says(refusal, missingPhrases...):
		// Pure-FTPd passes on the system's own error, and slows down a client
		// that keeps naming missing folders. The folder above the store's may be closed.
		if says(refusal, "can't change directory") || name == s.root {
			return true, nil
		}
		// ProFTPD says the same of a name below a folder that it may not enter.
		err := s.enter(above)
		return err == nil, err
	case says(refusal, "permission denied"):
		return false, nil
	case says(refusal, "could not get file size"): // vsftpd found no file
		err := s.enter(above)
		return err == nil, err
	case kind == file:
		// Some servers give a reason only for CWD. That spares listing a folder of any size.
		_, err := s.server.do("CWD", name)
		if err == nil {
			return true, nil // a folder, so no file
		}
		if says(err, "permission denied") {
			return false, byWords(err)
		}
		if says(err, "no such file or directory") {
			return s.isMissing(name, folder, err)
		}
	}
	siblings, err := s.list(above)
	if slices.ContainsFunc(siblings, func(e entry) bool { return e.name == path.Base(name) && e.kind == kind }) {
		return false, nil
	}
	return err == nil, err
}
