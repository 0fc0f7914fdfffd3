// Package layout names the blobs in a store: blobs/DESTINATION/FOLDER/UUID.PART.
//
// A key says whose a blob is and when it expires, so that the janitor needs to
// read nothing but listings. Keys are a stored format, so no name here may ever
// change. Each parser accepts only what its counterpart writes, since keys and
// folders also come from other people's messages and files.
package layout

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/zeebo/xxh3"

	"github.com/claimbus/claimbus/blobstore"
)

// BlobRoot is the folder of all blobs in a store.
const BlobRoot = "blobs"

// Destination is a queue or a topic as it stands in store keys, such as
// "queue.orders". It is safe as a file name everywhere, whatever the case.
type Destination string

// Queue returns the destination of a queue.
func Queue(name string) Destination { return Destination("queue." + Escape(name)) }

// Topic returns the destination of a topic.
func Topic(name string) Destination { return Destination("topic." + Escape(name)) }

const maxEscaped = 120

// Escape makes any name a part of a key. Bytes other than a-z, 0-9, "-", "_"
// and an inner "." become "~" and two hex digits. A long result is cut, and
// ends in "~~" and a digest of the name.
func Escape(name string) string {
	var out []byte
	for i := range len(name) {
		c := name[i]
		if 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '_' || c == '.' && i < len(name)-1 {
			out = append(out, c)
		} else {
			out = hex.AppendEncode(append(out, '~'), []byte{c})
		}
	}
	if len(out) > maxEscaped {
		return fmt.Sprintf("%s~~%016x", out[:maxEscaped-18], xxh3.HashString(name))
	}
	return string(out)
}

// ParseDestination checks a destination that was read from a key or a message.
func ParseDestination(s string) (Destination, bool) {
	kind, name, _ := strings.Cut(s, ".")
	ok := (kind == "queue" || kind == "topic") && name != "" && len(name) <= maxEscaped &&
		!strings.Contains(name, "/") && blobstore.CheckKey(s) == nil
	return Destination(s), ok
}

// Hour counts whole hours since the Unix epoch.
type Hour int64

const hourLayout = "2006-01-02-15"

// HourOf returns the hour in which t falls.
func HourOf(t time.Time) Hour { return Hour(t.Unix() / 3600) }

// ParseHour is the inverse of [Hour.String].
func ParseHour(s string) (Hour, bool) {
	t, err := time.Parse(hourLayout, s)
	return HourOf(t), err == nil && HourOf(t).String() == s
}

// End is when the hour is over.
func (h Hour) End() time.Time { return time.Unix(int64(h+1)*3600, 0).UTC() }

// String is the hour in UTC, such as 2027-01-02-15.
func (h Hour) String() string { return (h - 1).End().Format(hourLayout) }

// Folder holds the blobs of one destination whose messages are due in one hour
// and have one retention. The zero Folder stands for a message with no blobs.
type Folder struct {
	Destination Destination
	Hour        Hour
	Retention   time.Duration // whole hours
}

// NewFolder returns the folder for a message that is due at a time.
func NewFolder(to Destination, due time.Time, retention time.Duration) Folder {
	return Folder{Destination: to, Hour: HourOf(due), Retention: (retention + time.Hour - 1).Truncate(time.Hour)}
}

// ParseFolder is the inverse of [Folder.String].
func ParseFolder(s string) (Folder, bool) {
	destination, name, _ := strings.Cut(s, "/")
	hour, retention, _ := strings.Cut(name, "_")
	to, okDestination := ParseDestination(destination)
	due, okHour := ParseHour(hour)
	hours, err := strconv.ParseUint(strings.TrimSuffix(retention, "h"), 10, 20)
	f := Folder{Destination: to, Hour: due, Retention: time.Duration(hours) * time.Hour}
	if !okDestination || !okHour || err != nil || f.String() != s {
		return Folder{}, false
	}
	return f, true
}

// IsZero reports whether f stands for a message with no blobs.
func (f Folder) IsZero() bool { return f.Destination == "" }

// String is the folder's path, such as queue.orders/2027-01-02-15_336h.
func (f Folder) String() string {
	return fmt.Sprintf("%s/%s_%dh", f.Destination, f.Hour, f.Retention/time.Hour)
}

// Dir is where the folder's blobs are in the store.
func (f Folder) Dir() string { return BlobRoot + "/" + f.String() }

// Expires is when the retention of the folder's last blob ends.
func (f Folder) Expires() time.Time { return f.Hour.End().Add(f.Retention) }

// idNamespace is part of the stored format.
var idNamespace = uuid.MustParse("c1a1b005-6b65-4973-8f6e-636c61696d73")

const uuidLength = 36

// DigestLength is the length of a [Digest].
const DigestLength = 32

// MessageUUID is the version 5 UUID under which a message's blobs are stored.
//
// A derived ID ends in "~" and the digest of the message's streams, which is
// known only after their upload. That ending is left out.
func MessageUUID(id string) uuid.UUID {
	if len(id) == uuidLength+1+DigestLength && id[uuidLength] == '~' {
		id = id[:uuidLength]
	}
	return uuid.NewSHA1(idNamespace, []byte(id))
}

// ParseBlobKey returns the folder and the message that a blob belongs to.
func ParseBlobKey(key string) (Folder, uuid.UUID, bool) {
	rest, isBlob := strings.CutPrefix(key, BlobRoot+"/")
	slash := strings.LastIndexByte(rest, '/')
	folder, okFolder := ParseFolder(rest[:max(slash, 0)])
	id, suffix, _ := strings.Cut(rest[slash+1:], ".")
	part, _, _ := strings.Cut(suffix, ".")
	message, err := uuid.Parse(id)
	return folder, message, isBlob && okFolder && err == nil && message.String() == id && IsDigest(part)
}

// Digest is the XXH3-128 of data, in hex.
func Digest(data []byte) string { return HexDigest(xxh3.Hash128(data)) }

// HexDigest is [Digest] for data that was hashed as a stream.
func HexDigest(sum xxh3.Uint128) string {
	raw := sum.Bytes()
	return hex.EncodeToString(raw[:])
}

// IsDigest reports whether s has the form of a [Digest].
func IsDigest(s string) bool {
	return len(s) == DigestLength && strings.Trim(s, "0123456789abcdef") == ""
}
