package ledger

import (
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/databus"
	"github.com/claimbus/claimbus/internal/layout"
)

const (
	deadRoot     = "dead"
	archiveRoot  = "archive"
	inlineFolder = "inline"
)

// LetterKey says where a letter is. The key alone pins the message's blobs.
type LetterKey struct {
	Identity
	Folder databus.Folder // zero for a message with no blobs
	// ArchivedUntil is the last hour of an archived letter's retention, and zero
	// for a letter that is not archived.
	ArchivedUntil layout.Hour
}

// Archived reports whether the letter is in the archive.
func (k LetterKey) Archived() bool { return k.ArchivedUntil > 0 }

func (k LetterKey) String() string {
	dir := k.Folder.String()
	if k.Folder.IsZero() {
		dir = string(k.Endpoint) + "/" + inlineFolder
	}
	rest := fmt.Sprintf("%s/%s.%s.%s.%d", dir, k.Message, k.Endpoint, k.Digest, k.Generation)
	if k.Archived() {
		return archiveRoot + "/" + rest + "." + k.ArchivedUntil.String()
	}
	return deadRoot + "/" + rest
}

// boundTo is what a cipher binds the record at key to. An archived letter stays
// bound to the key that it had when it died.
func boundTo(key string) []byte {
	if letter, ok := ParseLetterKey(key); ok {
		letter.ArchivedUntil = 0
		key = letter.String()
	}
	return []byte(key)
}

// Each parser takes a key apart loosely, and accepts it only if the parts spell
// the same key again.

// ParseLetterKey is the inverse of [LetterKey.String].
func ParseLetterKey(key string) (LetterKey, bool) {
	var k LetterKey
	root, rest, _ := strings.Cut(key, "/")
	dir, name := cutLast(rest, '/')
	k.Folder, _ = layout.ParseFolder(dir)
	if root == archiveRoot {
		var until string
		name, until = cutLast(name, '.')
		k.ArchivedUntil, _ = layout.ParseHour(until)
	}
	message, name, _ := strings.Cut(name, ".")
	name, generation := cutLast(name, '.')
	endpoint, digest := cutLast(name, '.')
	var ok bool
	k.Identity, ok = parseIdentity(endpoint, message, digest, generation)
	if !ok || k.String() != key || blobstore.CheckKey(key) != nil {
		return LetterKey{}, false
	}
	return k, true
}

func parseCounterKey(key string) (Identity, bool) {
	dir, name := cutLast(key, '/')
	name, generation := cutLast(name, '.')
	message, digest := cutLast(name, '.')
	id, ok := parseIdentity(path.Base(dir), message, digest, generation)
	return id, ok && id.counterKey() == key
}

func parseHoldKey(key string) (hold, bool) {
	dir, name := cutLast(key, '/')
	folder, okFolder := layout.ParseFolder(strings.TrimPrefix(dir, holdRoot+"/"))
	hour, okHour := layout.ParseHour(name)
	h := hold{folder, hour}
	return h, okFolder && okHour && h.key() == key
}

func parseIdentity(endpoint, message, digest, generation string) (Identity, bool) {
	to, ok := layout.ParseDestination(endpoint)
	id, badID := uuid.Parse(message)
	n, badGeneration := strconv.ParseUint(generation, 10, 31)
	isDigest := len(digest) == 32 && strings.Trim(digest, "0123456789abcdef") == ""
	return Identity{Endpoint: to, Message: id, Digest: digest, Generation: int(n)}, ok && isDigest && badID == nil && badGeneration == nil
}

func cutLast(s string, separator byte) (before, after string) {
	i := strings.LastIndexByte(s, separator)
	return s[:max(i, 0)], s[i+1:]
}
