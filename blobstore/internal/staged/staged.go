// Package staged is the driver for stores made of files and folders. It writes
// each blob under a temporary name and renames it into place, and removes
// folders as they empty. Each kind of store supplies the I/O, as a [Conn].
//
// The janitor deletes by what it does not find, so these must stay true:
//   - A blob or a folder counts as missing only while the store itself is there.
//   - A listing that ends without an error is whole.
//   - An error of no known kind is blobstore.ErrUnavailable, and keeps its text.
package staged

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"sync/atomic"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/internal/fault"
)

// Conn works on the files below a store's root, for one goroutine at a time.
// Names are slash-separated, and "" is the root. An error wraps fs.ErrNotExist
// only if the name certainly is not a file, or not a folder, as the method
// needs. It wraps fs.ErrPermission for a refusal.
type Conn interface {
	// Create makes a new file of all that r yields, as durably as it can.
	Create(name string, r io.Reader) error
	// Open returns a file from offset on, and its whole size.
	Open(name string, offset int64) (body io.ReadCloser, size int64, err error)
	// Rename moves a file, and replaces what was at to.
	Rename(from, to string) error
	Remove(name string) error

	// ReadDir's entries have a bare name as their key. The caller ranges over
	// them exactly once, and may release the Conn first. If the server shows
	// only a part of the folder, ReadDir returns that with [ErrPartial].
	ReadDir(dir string) (iter.Seq2[blobstore.Entry, error], error)
	CheckDir(dir string) error
	MakeDir(dir string) error
	// RemoveDir fails unless dir is an empty folder.
	RemoveDir(dir string) error
}

// Pace says what decides how long a [Conn] is held.
type Pace bool

// A Conn held at the caller's pace must not count against a limit, because the
// caller may need a second one before it lets go of the first.
const (
	ServerPace Pace = false
	CallerPace Pace = true
)

// Source lends connections.
type Source interface {
	// Acquire returns a Conn that stops working when ctx ends. release is called
	// once, with the outcome of the work.
	Acquire(ctx context.Context, pace Pace) (conn Conn, release func(error), err error)
	Close() error
}

// Driver is a [blobstore.Driver] and a [blobstore.UploadAborter].
type Driver struct {
	source   Source
	create   bool
	attached atomic.Bool
}

// New returns a driver over source. If create is set, a root that holds no
// store at first contact gets one.
func New(source Source, create bool) *Driver { return &Driver{source: source, create: create} }

// Close closes the source.
func (d *Driver) Close() error { return d.source.Close() }

// Attach makes the first contact now, rather than at the first call.
func (d *Driver) Attach(ctx context.Context) error {
	return d.with(ctx, ServerPace, func(Conn) error { return nil })
}

func (d *Driver) acquire(ctx context.Context, pace Pace) (Conn, func(error), error) {
	if err := ctx.Err(); err != nil {
		return nil, nil, err
	}
	conn, release, err := d.source.Acquire(ctx, pace)
	if err != nil {
		return nil, nil, err
	}
	if !d.attached.Load() {
		if err := attach(conn, d.create); err != nil {
			release(err)
			return nil, nil, err
		}
		d.attached.Store(true)
	}
	return conn, release, nil
}

func (d *Driver) with(ctx context.Context, pace Pace, work func(Conn) error) error {
	conn, release, err := d.acquire(ctx, pace)
	if err != nil {
		return classify(ctx, err)
	}
	err = errors.New("the call panicked") // as release sees it, unless work returns
	defer func() { release(err) }()
	err = work(conn)
	return classify(ctx, err)
}

// classify gives err its kind. Whatever is not a refusal may pass.
func classify(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, blobstore.ErrNotFound), errors.Is(err, fault.ErrNewerFormat), errors.Is(err, ErrClosed):
		return err
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w: %w", blobstore.ErrDenied, err)
	default:
		return fmt.Errorf("%w: %w", blobstore.ErrUnavailable, err)
	}
}

// ErrClosed is what a [Source] returns after Close.
var ErrClosed = errors.New("the store is closed")

// ErrPartial is wrapped by the error for a listing that the server cut short.
var ErrPartial = errors.New("the server lists only a part of the folder")

// Mark makes err match kind too, such as fs.ErrNotExist, and keeps its text.
func Mark(err, kind error) error { return marked{err, kind} }

type marked struct {
	error
	kind error
}

func (m marked) Unwrap() []error { return []error{m.error, m.kind} }
