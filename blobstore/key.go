package blobstore

import (
	"fmt"
	"strings"
)

// Limits that every kind of store can meet, with room for a prefix and for a
// temporary name.
const (
	MaxKeyLength     = 700
	MaxSegmentLength = 220
)

// CheckKey reports why key cannot name a blob. A key is segments joined by
// "/". A segment holds ASCII letters, digits and any of "-_.~+=", and neither
// starts nor ends with a dot. So a key never leaves the store's root, and
// names that start with a dot are free for a driver's own use.
func CheckKey(key string) error {
	if len(key) > MaxKeyLength {
		return fmt.Errorf("invalid key: %d bytes long, and the limit is %d", len(key), MaxKeyLength)
	}
	for segment := range strings.SplitSeq(key, "/") {
		switch {
		case segment == "" || len(segment) > MaxSegmentLength:
			return fmt.Errorf("invalid key %q: each segment needs 1 to %d bytes", key, MaxSegmentLength)
		case segment[0] == '.' || segment[len(segment)-1] == '.':
			return fmt.Errorf("invalid key %q: a segment starts or ends with a dot", key)
		case strings.ContainsFunc(segment, forbiddenInKey):
			return fmt.Errorf(`invalid key %q: only ASCII letters, digits and "-_.~+=" are allowed`, key)
		}
	}
	return nil
}

func forbiddenInKey(r rune) bool {
	alphanumeric := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9'
	return !alphanumeric && !strings.ContainsRune("-_.~+=", r)
}
