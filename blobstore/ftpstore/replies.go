package ftpstore

import (
	"errors"
	"io/fs"
	"net/textproto"
	"path"
	"slices"
	"strings"

	"github.com/jlaffaye/ftp"

	"github.com/claimbus/claimbus/blobstore/internal/staged"
)

// FTP answers 550 both for a name that is missing and for one that is
// forbidden. This file finds out which it was.

// replyCode is 0 if err is not a reply of the server.
func replyCode(err error) int {
	if reply, ok := errors.AsType[*textproto.Error](err); ok {
		return reply.Code
	}
	return 0
}

// refused reports a permanent "no". A full disk is not one, whatever its code.
func refused(err error) bool {
	code := replyCode(err)
	return code >= 500 && code != ftp.StatusExceededStorage && code != ftp.StatusPageTypeUnknown &&
		!says(err, "no space left", "quota exceeded")
}

func says(err error, phrases ...string) bool {
	text := strings.ToLower(err.Error())
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}

func saysMissing(err error) bool { return says(err, "no such file or directory", "not a directory") }

// plainly takes a refusal at its word.
func plainly(err error) error {
	switch {
	case !refused(err):
		return err
	case saysMissing(err):
		return staged.Mark(err, fs.ErrNotExist)
	}
	return staged.Mark(err, fs.ErrPermission)
}

// enter changes to a folder, given by its absolute path.
func (s *session) enter(dir string) error {
	return s.resolve(dir, ftp.EntryTypeFolder, func() error { return s.server.ChangeDir(dir) })
}

// resolve runs a command on an absolute path. If it is refused without a clear
// reason, the folder above shows whether the name is there.
func (s *session) resolve(name string, kind ftp.EntryType, command func() error) error {
	const looks = 3 // the name may come and go in between
	for look := 1; ; look++ {
		refusal := command()
		if !refused(refusal) || saysMissing(refusal) || name == "/" || look > looks {
			return plainly(refusal)
		}
		// This is how vsftpd answers SIZE when it finds no file, which spares
		// listing a folder of any size. It has other words for a refusal.
		if says(refusal, "could not get file size") {
			if err := s.enter(path.Dir(name)); err != nil {
				return err
			}
			return staged.Mark(refusal, fs.ErrNotExist)
		}
		siblings, err := s.list(path.Dir(name))
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(siblings, func(e *ftp.Entry) bool { return e.Name == path.Base(name) && e.Type == kind }) {
			return staged.Mark(refusal, fs.ErrNotExist)
		}
	}
}

// list enters the folder first, because some servers list one that is missing
// or forbidden as empty.
func (s *session) list(dir string) ([]*ftp.Entry, error) {
	if err := s.enter(dir); err != nil {
		return nil, err
	}
	entries, err := s.server.List("")
	if replyCode(err) != 0 {
		if gone := s.enter(dir); gone != nil {
			return nil, gone
		}
	}
	return entries, plainly(err)
}
