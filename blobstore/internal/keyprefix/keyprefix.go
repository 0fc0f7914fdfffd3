// Package keyprefix places a store's keys under a prefix in a flat namespace,
// such as a bucket or a container.
package keyprefix

import (
	"fmt"
	"io/fs"
	"strings"
	"unicode"

	"github.com/claimbus/claimbus/blobstore"
)

// S3 and Azure both take names of 1,024 bytes.
const maxLength = 1024 - blobstore.MaxKeyLength - 1

// Prefix is empty, or ends in a slash.
type Prefix string

// Parse takes a folder's path, with or without slashes around it.
func Parse(path string) (Prefix, error) {
	path = strings.Trim(path, "/")
	switch {
	case path == "":
		return "", nil
	case len(path) > maxLength:
		return "", fmt.Errorf("the prefix has %d bytes, and the limit is %d", len(path), maxLength)
	case path == "." || !fs.ValidPath(path) || strings.ContainsFunc(path, unicode.IsControl) || strings.Contains(path, `\`):
		return "", fmt.Errorf(`the prefix %q has an empty, "." or ".." segment, a backslash or a control character`, path)
	}
	return Prefix(path + "/"), nil
}

// Name is the full name of a key.
func (p Prefix) Name(key string) string { return string(p) + key }

// Folder is what the names inside dir start with.
func (p Prefix) Folder(dir string) string {
	if dir == "" {
		return string(p)
	}
	return p.Name(dir) + "/"
}

// Key is the key that has a full name. It reports false for a name that is
// outside the prefix, or that no key can have.
func (p Prefix) Key(name string) (string, bool) {
	key, ok := strings.CutPrefix(name, string(p))
	return key, ok && blobstore.CheckKey(key) == nil
}
