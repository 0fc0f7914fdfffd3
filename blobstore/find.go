package blobstore

import (
	"context"
	"errors"
	"iter"
	"path"
	"strings"
)

// PrefixLister is a [Driver] that can list a part of a folder, at a cost that
// does not grow with the rest.
type PrefixLister interface {
	// ListPrefix is List for the entries whose names start with prefix.
	ListPrefix(ctx context.Context, dir, prefix string) iter.Seq2[Entry, error]
}

// ListPrefix is [Store.List] for the entries whose names start with prefix.
// Unless the driver is a [PrefixLister], it lists the whole folder to find them.
func (s *Store) ListPrefix(ctx context.Context, dir, prefix string) iter.Seq2[Entry, error] {
	entries := s.List(ctx, dir)
	if lister, ok := s.driver.(PrefixLister); ok {
		entries = list(ctx, dir, func() iter.Seq2[Entry, error] { return lister.ListPrefix(ctx, dir, prefix) })
	}
	return func(yield func(Entry, error) bool) {
		for entry, err := range entries {
			wanted := err != nil || strings.HasPrefix(path.Base(entry.Key), prefix)
			if wanted && !yield(entry, err) {
				return
			}
		}
	}
}

// Exists reports whether there is a blob under key, with only the permission to
// read it. It opens the blob at size, its expected length, so that the store has
// nothing to send.
func (s *Store) Exists(ctx context.Context, key string, size int64) (bool, error) {
	err := s.call(ctx, "look for", key, func() (bool, error) {
		r, err := s.get(ctx, key, max(size, 0))
		if err == nil {
			_ = r.Close()
		}
		return true, err
	})
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}
