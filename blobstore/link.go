package blobstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"mime"
	"path"
	"strings"
	"time"
	"unicode"
)

// MaxLinkLifetime is the longest that S3, Azure and Google let a signed URL work.
const MaxLinkLifetime = 7 * 24 * time.Hour

// ErrNoLink means that there is no URL for a blob, and that it has to be served
// by the application. The error's text says why.
var ErrNoLink = errors.New("no download URL")

// Link lets whoever has it download one blob, with no other credentials.
type Link struct {
	URL     string
	Expires time.Time
}

// Linker is a [Driver] that signs URLs.
type Linker interface {
	// Link returns a URL that can only read key, and only until expires or
	// earlier. The answer is application/octet-stream, with the given
	// Content-Disposition. If its credentials cannot sign, it wraps [ErrNoLink].
	Link(ctx context.Context, key, disposition string, expires time.Time) (Link, error)
}

// Link returns a URL from which a browser saves the blob as a file; see
// [Attachment] for its name. It does not check that the blob exists.
func (s *Store) Link(ctx context.Context, key, fileName string, expires time.Time) (link Link, err error) {
	linker, ok := s.driver.(Linker)
	if !ok {
		return Link{}, fmt.Errorf("%w: only S3, Azure and Google stores sign URLs", ErrNoLink)
	}
	if lifetime := time.Until(expires); lifetime <= 0 || lifetime > MaxLinkLifetime {
		return Link{}, fmt.Errorf("a download URL must expire within the next 7 days, and not in %v", lifetime.Round(time.Second))
	}
	err = s.call(ctx, "sign a URL for", key, func() (again bool, err error) {
		link, err = linker.Link(ctx, key, Attachment(fileName), expires.Truncate(time.Second))
		return true, err
	})
	return link, err
}

// Attachment returns a Content-Disposition header with which a browser saves a
// response as a file. The name may come from a user. What could make a path of it
// or disguise it becomes "_", and it is cut to 200 bytes, keeping its extension.
func Attachment(fileName string) string {
	const longestName, longestExtension = 200, 20
	name := strings.Map(safeInFileName, strings.ToValidUTF8(fileName, "_"))
	name = cmp.Or(strings.Trim(name, ". "), "download")
	if len(name) > longestName {
		extension := path.Ext(name)
		if len(extension) > longestExtension {
			extension = ""
		}
		name = strings.ToValidUTF8(name[:longestName-len(extension)], "") + extension
	}
	return mime.FormatMediaType("attachment", map[string]string{"filename": name})
}

func safeInFileName(r rune) rune {
	if unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) || strings.ContainsRune(`/\:*?"<>|`, r) {
		return '_'
	}
	return r
}
