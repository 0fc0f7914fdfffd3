package filestore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
)

// On an SMB share, a rename over a file may delete that file first, and may
// then fail. A mark that is missing for that moment would let a janitor delete
// what it holds. So the new content of a blob first moves beside it, under a
// name that readers fall back on. One of the two names always exists.

const replacementSuffix = ".claimbus-next"

// rename is a variable so that tests can play an SMB share.
var rename = (*os.Root).Rename

func replacementOf(name string) string {
	dir, file := path.Split(name)
	return dir + "." + file + replacementSuffix
}

// replacedBy undoes [replacementOf] for a bare name, and leaves any other as it is.
func replacedBy(file string) string {
	if name, ok := strings.CutSuffix(file, replacementSuffix); ok && len(name) > 1 && name[0] == '.' {
		return name[1:]
	}
	return file
}

// move renames a file, and replaces what was at to.
func (c *conn) move(from, to string) error {
	if old, err := c.root.Lstat(to); err != nil || !old.Mode().IsRegular() {
		return portable(rename(c.root, from, to))
	}
	replacement := replacementOf(to)
	if err := rename(c.root, from, replacement); err != nil {
		return portable(err)
	}
	err := rename(c.root, replacement, to)
	if err == nil || errors.Is(err, fs.ErrNotExist) { // another writer has moved or deleted it
		return nil
	}
	// The rename before proved the permission, so this is a file in use.
	return fmt.Errorf("replace the blob: %s", err.Error())
}

// lookUp calls find on a blob's file, or else on its replacement. It ends where
// it began, since the replacement may have moved there in between.
func lookUp[T any](name string, find func(string) (T, error)) (found T, err error) {
	for _, file := range []string{name, replacementOf(name), name} {
		found, err = find(file)
		err = portable(err)
		if !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return found, err
}
