package databus

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/claimbus/claimbus/blobstore"
	"github.com/claimbus/claimbus/codec"
	"github.com/claimbus/claimbus/internal/layout"
)

// storedSource is a blob in the store.
type storedSource struct {
	store  *blobstore.Store
	cipher codec.Cipher // nil for plaintext
	claim  Claim
	key    string
	scope  *scope // of the message that brought it, or nil
	slot   *slot  // of an upload, or nil
}

func (s *storedSource) size() int64 { return s.claim.Size }

func (s *storedSource) open(ctx context.Context) (io.ReadCloser, error) {
	ctx, cancel := context.WithCancel(ctx)
	opened := time.Now()
	stored, err := s.store.Get(ctx, s.key)
	if err != nil {
		cancel()
		return nil, s.noted(deadlineAsOutage(err, opened, opened))
	}
	r := &blobReader{source: s, cancel: cancel, stored: watchedReader{ReadCloser: stored, opened: opened}, hash: xxh3.New()}
	r.decoded = &r.stored
	if s.cipher != nil {
		r.decoded, err = s.cipher.Decrypt(r.decoded, []byte(s.key))
	}
	if err == nil && s.claim.Encoding != "" {
		newReader := codec.CompressorNamed(s.claim.Encoding).NewReader
		if s.claim.Size > smallBlob {
			newReader = codec.CompressorNamed(s.claim.Encoding).NewParallelReader
		}
		r.decompressor, err = newReader(r.decoded)
		r.decoded = r.decompressor
	}
	if err != nil {
		_ = r.Close()
		return nil, s.noted(r.explain(err))
	}
	s.scope.opened(r)
	return r, nil
}

// noted tells the message's scope of a failure, and returns it.
func (s *storedSource) noted(err error) error {
	if err != nil {
		s.scope.failed(s, err)
	}
	return err
}

// memory is about what an open reader holds.
func (s *storedSource) memory() int64 {
	size := streamMemory(codec.CompressorNamed(s.claim.Encoding), nil)
	if s.cipher != nil { // a short blob has a short segment
		size += min(cipherMemory, 4*min(s.claim.Size, cipherMemory))
	}
	return size
}

// fetch has read take all of the blob. It tries a corrupt one twice, since the
// fault may lie in the transfer.
func (s *storedSource) fetch(ctx context.Context, read func(io.Reader) error) error {
	err := s.fetchOnce(ctx, read)
	if errors.Is(err, ErrCorrupt) {
		return s.fetchOnce(ctx, read)
	}
	return err
}

func (s *storedSource) fetchOnce(ctx context.Context, read func(io.Reader) error) error {
	r, err := s.open(ctx)
	if err != nil {
		return err
	}
	defer r.Close()
	if err := read(r); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, r) // an empty blob is verified only now
	return err
}

// readAll fetches the blob into new memory, which the caller has taken.
func (s *storedSource) readAll(ctx context.Context) ([]byte, error) {
	data := make([]byte, s.claim.Size)
	return data, s.fetch(ctx, func(r io.Reader) error {
		_, err := io.ReadFull(r, data)
		return err
	})
}

// blobReader decodes and verifies a blob.
type blobReader struct {
	source *storedSource
	cancel context.CancelFunc

	mu           sync.Mutex // a handler's end closes it from another goroutine
	stored       watchedReader
	decompressor io.ReadCloser
	decoded      io.Reader
	hash         *xxh3.Hasher
	read         int64
	err          error // final
}

func (r *blobReader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil {
		return 0, r.err
	}
	var n int
	var err error
	want := r.source.claim.Size
	if left := want - r.read; left > 0 {
		n, err = r.decoded.Read(p[:min(int64(len(p)), left)])
		_, _ = r.hash.Write(p[:n])
		r.read += int64(n)
	}
	ended := err == io.EOF //nolint:errorlint // only the bare value is a clean end
	switch {
	case err != nil && !ended:
		err = r.explain(err)
	case r.read == want:
		// The last bytes are withheld unless all is well, so that a caller who
		// reads exactly Size bytes sees the failure too.
		err = r.verifyEnd()
	case ended:
		err = r.explain(fmt.Errorf("it ends after %d of %d bytes", r.read, want))
	default:
		return n, nil
	}
	if err != nil {
		r.err = r.source.noted(err)
		return 0, err
	}
	r.err = io.EOF
	if n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

func (r *blobReader) verifyEnd() error {
	extra, err := io.Copy(io.Discard, io.LimitReader(r.decoded, 1))
	switch {
	case err != nil:
		return r.explain(err)
	case extra > 0:
		return r.explain(fmt.Errorf("it is longer than the %d bytes that were sent", r.read))
	case layout.HexDigest(r.hash.Sum128()) != r.source.claim.Digest:
		return r.explain(errors.New("its digest is not that of what was sent"))
	}
	return nil
}

// explain tells a failure of the store from a fault in the data.
func (r *blobReader) explain(err error) error {
	if failed := r.stored.err.Load(); failed != nil {
		return *failed
	}
	if errors.Is(err, codec.ErrUnknownKey) || errors.Is(err, ErrNewerFormat) {
		return fmt.Errorf("blob %q: %w", r.source.key, err)
	}
	return corrupt("blob %q: %s", r.source.key, err.Error()) // not wrapped: it may be an io.EOF
}

func (r *blobReader) Close() error {
	r.cancel() // ends a Read that holds the lock
	r.mu.Lock()
	defer r.mu.Unlock()
	if errors.Is(r.err, fs.ErrClosed) {
		return nil
	}
	r.err = fs.ErrClosed
	r.source.scope.closed(r)
	if r.decompressor != nil {
		_ = r.decompressor.Close()
	}
	return r.stored.Close()
}

// watchedReader remembers the store's own error, which decoders rewrap or hide.
type watchedReader struct {
	io.ReadCloser
	opened time.Time
	err    atomic.Pointer[error] // a decompressor may read ahead
}

func (w *watchedReader) Read(p []byte) (int, error) {
	began := time.Now()
	n, err := w.ReadCloser.Read(p)
	if err != nil && err != io.EOF {
		w.err.Store(new(deadlineAsOutage(err, w.opened, began)))
	}
	return n, err
}

// deadlineAsOutage takes a deadline that passed while the store said nothing for an
// outage. One that passed while bytes flowed is the reader's own.
func deadlineAsOutage(err error, opened, waitingSince time.Time) error {
	silence := time.Since(waitingSince)
	if errors.Is(err, context.DeadlineExceeded) && silence >= min(max(time.Since(opened)/2, 10*time.Millisecond), time.Second) {
		return fmt.Errorf("%w: the store did not answer: %w", blobstore.ErrUnavailable, err)
	}
	return err
}
