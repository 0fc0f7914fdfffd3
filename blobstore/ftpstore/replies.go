package ftpstore

import (
	"errors"
	"io/fs"
	"net/textproto"
	"slices"
	"strings"

	"github.com/claimbus/claimbus/blobstore/internal/staged"
)

// A reply's code says little. 550 stands for a name that is missing, one that is
// forbidden and a disk that fails, and Pure-FTPd answers 451 for the same three.
// So a reply gets a kind only by words that are known, and any other is waited
// out. The phrases for replies that may quote a key have a space, as no key does.
var (
	missingPhrases = []string{"no such file or directory", "not a directory"}
	deniedPhrases  = []string{
		"permission denied", "access denied", "access is denied", "operation not permitted", "not enough privileges",
		// vsftpd gives no reason. These count only for a name that is not missing.
		"failed to open file", "failed to change directory", "could not create file", "rename failed",
		"delete operation failed", "directory operation failed",
	}
	fullPhrases     = []string{"too many", "maximum number", "max connections", "connection limit", "(the maximum)"}
	badLoginPhrases = []string{
		"incorrect", "invalid", "wrong", "bad pass", "denied", "authentication fail", "login fail", "not logged in",
		"cannot log in", "anonymous", "encrypt", "tls", "ssl",
	}
	// These come with 226, the code for success, after a listing.
	cutPhrases    = []string{"output truncated"}
	failedPhrases = []string{"failed to", "unable to", "could not", "out of memory", "permission denied"}
)

// replyCode is 0 if err is not a reply of the server.
func replyCode(err error) int {
	if reply, ok := errors.AsType[*textproto.Error](err); ok {
		return reply.Code
	}
	return 0
}

// refused reports a "no" that may be about the name in the command.
func refused(err error) bool {
	code := replyCode(err)
	return code == 450 || code == 451 || code >= 500
}

// says reports whether err is a reply with one of the phrases.
func says(err error, phrases ...string) bool {
	reply, ok := errors.AsType[*textproto.Error](err)
	return ok && contains(reply.Msg, phrases)
}

func contains(text string, phrases []string) bool {
	text = strings.ToLower(text)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(text, phrase) })
}

// byWords gives a refusal the kind that its words name, if any.
func byWords(err error) error {
	switch {
	case !refused(err):
		return err
	case says(err, missingPhrases...):
		return staged.Mark(err, fs.ErrNotExist)
	case says(err, deniedPhrases...):
		return staged.Mark(err, fs.ErrPermission)
	}
	return err
}
