// Package blobstore keeps blobs in a pluggable store. [Store] adds key checks,
// retries, hedging and resumed downloads to a small [Driver]; each subpackage is
// a driver that registers its URL scheme when imported.
package blobstore

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/claimbus/claimbus/internal/retry"
)

// Store is a blob store. It is safe for concurrent use. A call rides out a blip
// of a second or two; a longer outage is the caller's to wait for.
type Store struct {
	driver   Driver
	location string
	hedging  hedging
}

// New wraps a driver. Closing the Store closes the driver.
func New(driver Driver) *Store {
	s := &Store{driver: driver}
	if hedger, ok := driver.(Hedger); ok {
		s.hedging.gets, s.hedging.puts = hedger.Hedges()
	}
	return s
}

// Driver returns the driver that the Store wraps.
func (s *Store) Driver() Driver { return s.driver }

// Location is the URL that [Open] was given, without its user and parameters.
// It is empty for a store that was made in another way.
func (s *Store) Location() string { return s.location }

// Close releases the store's connections.
func (s *Store) Close() error { return s.driver.Close() }

// Put durably stores r under key, whole or not at all. size is -1 if unknown;
// any other length than size is an error. If size is known and r is an
// io.ReaderAt, it is read from offset 0, and a failed upload is tried again.
func (s *Store) Put(ctx context.Context, key string, r io.Reader, size int64) error {
	return s.call(ctx, "put", key, func() (again bool, err error) {
		if at, ok := r.(io.ReaderAt); ok && size >= 0 {
			// The section would hide the rest from the driver.
			if n, _ := at.ReadAt(make([]byte, 1), size); n > 0 {
				return false, fmt.Errorf("the source is longer than the stated %d bytes", size)
			}
			return true, s.driver.Put(ctx, key, io.NewSectionReader(at, 0, size), size)
		}
		return false, s.driver.Put(ctx, key, r, max(size, -1))
	})
}

// PutBytes durably stores data under key.
func (s *Store) PutBytes(ctx context.Context, key string, data []byte) error {
	return s.Put(ctx, key, bytes.NewReader(data), int64(len(data)))
}

// Get opens a blob. A download that is cut resumes where it stopped. So does one
// that brings under 4 KiB in a minute of waiting; after seven such minutes, it
// fails with [ErrUnavailable].
func (s *Store) Get(ctx context.Context, key string) (io.ReadCloser, error) {
	if err := CheckKey(key); err != nil {
		return nil, err
	}
	return s.download(ctx, key)
}

func (s *Store) download(ctx context.Context, key string) (io.ReadCloser, error) {
	d := &download{ctx: ctx, store: s, key: key}
	if err := d.open(); err != nil {
		return nil, err
	}
	return d, nil
}

// Copy stores the blob at src under dst too, inside the store where it can.
func (s *Store) Copy(ctx context.Context, dst, src string) error {
	if err := errors.Join(CheckKey(dst), CheckKey(src)); err != nil {
		return err
	}
	if copier, ok := s.driver.(Copier); ok {
		err := s.call(ctx, "copy", src, func() (bool, error) { return true, copier.Copy(ctx, dst, src) })
		if !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	return s.call(ctx, "copy to", dst, func() (again bool, err error) {
		r, err := s.Get(ctx, src)
		if err != nil {
			return false, err // Get has had its own tries
		}
		defer r.Close()
		return true, s.driver.Put(ctx, dst, r, -1)
	})
}

// List yields the blobs and folders directly inside dir ("" for the top), in
// any order. It stops after an error.
func (s *Store) List(ctx context.Context, dir string) iter.Seq2[Entry, error] {
	return list(ctx, dir, func() iter.Seq2[Entry, error] { return s.driver.List(ctx, dir) })
}

// list checks and retries a driver's listing.
func list(ctx context.Context, dir string, start func() iter.Seq2[Entry, error]) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		if err := CheckKey(dir); dir != "" && err != nil {
			yield(Entry{}, err)
			return
		}
		err := retry.Do(ctx, func() (again bool, err error) {
			again = true // until something is yielded, which must not repeat
			for entry, err := range start() {
				if err != nil {
					return again, err
				}
				again = false
				// A name that no key can have is somebody else's file.
				if CheckKey(entry.Key) == nil && !yield(entry, nil) {
					break
				}
			}
			return false, nil
		})
		if err != nil {
			yield(Entry{}, fmt.Errorf("list %q in the store: %w", dir, err))
		}
	}
}

// Walk yields every blob below dir, at any depth. It stops after an error.
func (s *Store) Walk(ctx context.Context, dir string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) { s.walk(ctx, dir, yield) }
}

func (s *Store) walk(ctx context.Context, dir string, yield func(Entry, error) bool) bool {
	for entry, err := range s.List(ctx, dir) {
		if entry.IsDir {
			if !s.walk(ctx, entry.Key, yield) {
				return false
			}
		} else if !yield(entry, err) || err != nil {
			return false
		}
	}
	return true
}

// Delete removes keys; a missing key is a success. It tries every key, and
// reports the first that failed.
func (s *Store) Delete(ctx context.Context, keys ...string) error {
	for _, key := range keys {
		if err := CheckKey(key); err != nil {
			return err
		}
	}
	if len(keys) == 0 {
		return nil
	}
	left := keys
	return retry.Do(ctx, func() (again bool, first error) {
		tried, errs := left, make([]error, len(left))
		s.driver.Delete(ctx, tried, errs)
		left = nil
		for i, err := range errs {
			if err == nil {
				continue
			}
			left = append(left, tried[i])
			if first == nil {
				first = fmt.Errorf("delete %q in the store: %w", tried[i], err)
			}
		}
		return true, first
	})
}

// AbortUploads removes what killed writers left behind and have not touched
// since idleSince. It returns their number; a dry run only counts.
func (s *Store) AbortUploads(ctx context.Context, idleSince time.Time, dryRun bool) (int, error) {
	if aborter, ok := s.driver.(UploadAborter); ok {
		return aborter.AbortUploads(ctx, idleSince, dryRun)
	}
	return 0, nil
}

// Inspect reports the store's settings that would drop or leak data.
func (s *Store) Inspect(ctx context.Context) ([]Finding, error) {
	if inspector, ok := s.driver.(Inspector); ok {
		return inspector.Inspect(ctx)
	}
	return nil, nil
}

func (s *Store) call(ctx context.Context, verb, key string, try func() (again bool, err error)) error {
	if err := CheckKey(key); err != nil {
		return err
	}
	return callUnchecked(ctx, verb, key, try)
}

func callUnchecked(ctx context.Context, verb, key string, try func() (again bool, err error)) error {
	if err := retry.Do(ctx, try); err != nil {
		return fmt.Errorf("%s %q in the store: %w", verb, key, err)
	}
	return nil
}
