package databus

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/claimbus/claimbus/databus/internal/jsondoc"
	"github.com/claimbus/claimbus/internal/atomicfile"
)

// Blob is a property that is streamed on both sides, so that it can be larger
// than memory. A receiver fetches it only if it is opened, and can send it on:
// it is then copied inside the store. A small Blob rides in the message.
//
// The zero Blob is absent: it reads as empty, and its JSON is null.
type Blob struct {
	source       source
	downloadable bool
	derivedGuard
}

// A message's JSON, and the values that are left out of it.
type (
	document = jsondoc.Document[Blob]
	value    = jsondoc.Value[Blob]
)

var documents = jsondoc.Codec[Blob]{FromBytes: FromBytes}

// derivedGuard stops a type that is declared as `type T Blob`, which has none of
// Blob's methods, from being sent as an empty object.
type derivedGuard struct{ Blob unsendable }

type unsendable struct{}

func (unsendable) MarshalJSON() ([]byte, error) {
	return nil, errors.New("use databus.Blob itself, or an alias of it, and not a type derived from it")
}

type source interface {
	open(ctx context.Context) (io.ReadCloser, error)
	size() int64
}

// FromBytes returns a Blob of b, which it does not copy.
func FromBytes(b []byte) Blob { return Blob{source: &bytesSource{b}} }

// FromFile returns a Blob of the file at path, which is read on each send.
func FromFile(path string) Blob { return Blob{source: fileSource(path)} }

// FromFileWithProgress is [FromFile] that reports, during an upload, how many of
// the file's bytes the store has read. Calls come one at a time, and the count
// only grows, also if the upload is tried again. A file that rides in the
// message, or has no size, such as a pipe, gets no calls.
func FromFileWithProgress(path string, progress func(bytes int64)) Blob {
	return Blob{source: &watchedSource{fileSource(path), progress}}
}

// FromReader returns a Blob of what r yields. r is read once, and not closed.
// After a send has read it all, the Blob stands for what that send stored.
func FromReader(r io.Reader) Blob { return Blob{source: &readerSource{reader: r}} }

// IsZero reports whether the Blob is absent.
func (b Blob) IsZero() bool { return b.source == nil }

// Size is the Blob's length in bytes, or -1 until that is known.
func (b Blob) Size() int64 { return b.current().size() }

// Open streams the Blob. A received Blob is verified at its end: the last Read
// returns an error that matches [ErrCorrupt], and not io.EOF, if the bytes were
// not those sent. In a handler, the reader is closed when the handler returns.
func (b Blob) Open(ctx context.Context) (io.ReadCloser, error) { return b.current().open(ctx) }

// SaveTo writes the Blob to a file, replacing any that is there. The file
// appears only once it is whole, verified and on disk.
func (b Blob) SaveTo(ctx context.Context, path string) error {
	r, err := b.Open(ctx)
	if err != nil {
		return err
	}
	defer r.Close()
	return atomicfile.Write(path, 0o666, func(f *os.File) error {
		_, err := atomicfile.Copy(f, contextReader{ctx, r})
		return err
	})
}

// MarshalJSON always fails: [DataBus.Fit] encodes a Blob without it, and any
// other encoder would drop the data.
func (Blob) MarshalJSON() ([]byte, error) {
	return nil, errors.New("a databus.Blob must be a named field, outside any type that has its own MarshalJSON")
}

// UnmarshalJSON reads a Blob from base64.
func (b *Blob) UnmarshalJSON(text []byte) (err error) {
	*b, err = documents.UnmarshalBlob(text)
	return err
}

// staysStored reports whether the Blob must not ride in its message.
func (b Blob) staysStored() bool {
	_, isObject := b.source.(*objectSource)
	return b.downloadable || isObject || b.uploaded() != nil
}

func (b Blob) current() source {
	switch s := b.source.(type) {
	case nil:
		return &bytesSource{}
	case *readerSource:
		if read := s.read.Load(); read != nil {
			return read.source
		}
	}
	return b.source
}

type bytesSource struct{ data []byte }

func (s *bytesSource) size() int64 { return int64(len(s.data)) }

func (s *bytesSource) open(context.Context) (io.ReadCloser, error) {
	return io.NopCloser(bytes.NewReader(s.data)), nil
}

type fileSource string

func (s fileSource) size() int64 {
	info, err := os.Stat(string(s))
	if err != nil || !info.Mode().IsRegular() {
		return -1
	}
	return info.Size()
}

func (s fileSource) open(context.Context) (io.ReadCloser, error) {
	f, err := os.Open(string(s))
	if err != nil {
		return nil, err
	}
	return f, nil
}

type watchedSource struct {
	fileSource
	progress func(bytes int64)
}

type readerSource struct {
	reader io.Reader
	taken  atomic.Bool
	read   atomic.Pointer[Blob] // where its bytes went
}

func (*readerSource) size() int64 { return -1 }

func (s *readerSource) open(context.Context) (io.ReadCloser, error) {
	if s.reader == nil {
		return nil, errors.New("databus.FromReader was given a nil reader")
	}
	if s.taken.Swap(true) {
		return nil, fmt.Errorf("a Blob from a reader can be read only once: %w", os.ErrClosed)
	}
	return io.NopCloser(guardedReader{s.reader}), nil
}

// guardedReader is a user's reader. It is read on goroutines of ours, where a
// panic would end the process.
type guardedReader struct{ io.Reader }

func (g guardedReader) Read(p []byte) (n int, err error) {
	defer catchPanic("the reader", &err)
	n, err = g.Reader.Read(p)
	if n < 0 || n > len(p) {
		return 0, fmt.Errorf("the reader says that it read %d bytes into room for %d", n, len(p))
	}
	return n, err
}
