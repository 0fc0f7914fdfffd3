package layout

import (
	"encoding/hex"
	"path"
	"strings"

	"github.com/google/uuid"
)

// Notes lie among the blobs, and have keys of the same shape, so that every
// janitor deletes them and every sender may write them. No claim can name one,
// since no compressor has the name of their endings.
const (
	receiptEnding = ".upload"
	forwardEnding = ".forward"
)

// ReceiptKey is the key of the record of an early upload.
func ReceiptKey(folder Folder, message uuid.UUID, part string) string {
	return folder.Dir() + "/" + message.String() + "." + part + receiptEnding
}

// ForwardKey is the key of an empty note: the message to, whose blobs are in
// folder, has a copy of a blob of the message from.
func ForwardKey(folder Folder, from, to uuid.UUID) string {
	return folder.Dir() + "/" + from.String() + "." + hex.EncodeToString(to[:]) + forwardEnding
}

// ParseForwardKey returns the message that has the copy.
func ParseForwardKey(key string) (to uuid.UUID, ok bool) {
	rest, ok := strings.CutSuffix(key, forwardEnding)
	if !ok {
		return to, false
	}
	to, err := uuid.Parse(strings.TrimPrefix(path.Ext(rest), "."))
	return to, err == nil
}

// IsReceiptKey reports whether a key among the blobs is a [ReceiptKey].
func IsReceiptKey(key string) bool { return strings.HasSuffix(key, receiptEnding) }
