package blobstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// maxObjectName is the limit of S3, Azure and Google alike.
const maxObjectName = 1024

// Importer is a [Driver] on a service with buckets. Its Get also takes the name
// of any object, and not only a key.
type Importer interface {
	// Import has the service copy one whole version of an object in from to dst,
	// without its metadata. It returns errors.ErrUnsupported if from is on another
	// service, or the service will not make the copy.
	Import(ctx context.Context, dst string, from Driver, name string) error
}

// GetObject is [Store.Get] for an object that other software wrote. In S3, Azure
// and Google's storage, its name can be any text that stays below the store's
// prefix. In other stores it must be a key.
func (s *Store) GetObject(ctx context.Context, name string) (io.ReadCloser, error) {
	if err := s.checkObjectName(name); err != nil {
		return nil, err
	}
	return s.download(ctx, name)
}

// Import has the service copy an object of another store to dst. If it cannot,
// the error matches errors.ErrUnsupported, and nothing was written.
func (s *Store) Import(ctx context.Context, dst string, from *Store, name string) error {
	if err := errors.Join(CheckKey(dst), from.checkObjectName(name)); err != nil {
		return err
	}
	importer, ok := s.driver.(Importer)
	if !ok {
		return errors.ErrUnsupported
	}
	return callUnchecked(ctx, "copy", name, func() (bool, error) { return true, importer.Import(ctx, dst, from.driver, name) })
}

func (s *Store) checkObjectName(name string) error {
	if _, ok := s.driver.(Importer); !ok {
		return CheckKey(name)
	}
	if name == "" || len(name) > maxObjectName || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("invalid object name %.80q: it needs 1 to %d bytes of UTF-8, with no control character", name, maxObjectName)
	}
	// A server or a proxy may resolve these, and Azure reads a backslash as a slash.
	segments := strings.Split(strings.ReplaceAll(name, `\`, "/"), "/")
	if slices.Contains(segments, "..") || slices.Contains(segments, ".") {
		return fmt.Errorf(`invalid object name %.80q: it has a "." or ".." segment`, name)
	}
	return nil
}
