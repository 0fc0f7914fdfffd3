package databus

import (
	"context"
	"errors"
	"io"
	"sync"
)

// scope follows the streams of one received message. Its methods do nothing on
// a nil scope.
type scope struct {
	mu       sync.Mutex
	open     map[io.Closer]bool
	held     bool // the janitor spares its blobs, whatever their age
	failure  error
	failedOn *storedSource
}

func (s *scope) locked(f func()) {
	if s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		f()
	}
}

func (s *scope) opened(r io.Closer) {
	s.locked(func() {
		if s.open == nil {
			s.open = map[io.Closer]bool{}
		}
		s.open[r] = true
	})
}

func (s *scope) closed(r *blobReader) { s.locked(func() { delete(s.open, r) }) }

func (s *scope) failed(source *storedSource, err error) {
	s.locked(func() {
		s.failure = err
		s.failedOn = source
	})
}

func (s *scope) isHeld() (held bool) {
	s.locked(func() { held = s.held })
	return held
}

type scopeKey struct{}

func scopeOf(ctx context.Context) *scope {
	s, _ := ctx.Value(scopeKey{}).(*scope)
	return s
}

// Handling returns the context for the message's handler. What [Blob.File] opens
// with it is closed with the message. The caller must hold the message's blobs
// against the janitor until then, as package bus does.
func (m *Message) Handling(ctx context.Context) context.Context {
	if m.scope == nil {
		m.scope = new(scope)
	}
	m.scope.locked(func() { m.scope.held = true })
	return context.WithValue(ctx, scopeKey{}, m.scope)
}

// Close closes the readers and files that were opened on the message's Blobs.
func (m *Message) Close() {
	var open map[io.Closer]bool
	m.scope.locked(func() {
		open = m.scope.open
		m.scope.open = nil
		m.scope.held = false
	})
	for r := range open {
		_ = r.Close()
	}
}

// StreamError returns the last failure in reading one of the message's Blobs,
// or nil. A Blob that seemed corrupt is read once more, and counts only if it
// still is. This tells a fault of the data or the store from one of the
// handler, even if the handler does not wrap its errors.
func (m *Message) StreamError(ctx context.Context) (err error) {
	var source *storedSource
	m.scope.locked(func() {
		err = m.scope.failure
		source = m.scope.failedOn
	})
	if !errors.Is(err, ErrCorrupt) {
		return err
	}
	r, err := source.open(ctx)
	if err != nil {
		return err
	}
	defer r.Close()
	_, err = io.Copy(io.Discard, r)
	return err
}
