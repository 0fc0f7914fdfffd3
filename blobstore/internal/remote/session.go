package remote

import (
	"context"
	"fmt"
	"io"
	"iter"
	"time"

	"github.com/claimbus/claimbus/blobstore"
)

// How long a server gets to take a goodbye.
const closeTimeout = time.Second

// session is a [Session] under the watch of its line.
type session struct {
	Session
	line      *Line
	unbind    func() bool // from the context of the call
	idleSince time.Time
	expiry    *time.Timer
}

func (s *session) begin(ctx context.Context) {
	s.unbind = context.AfterFunc(ctx, s.line.Cut)
	s.line.expect(true)
}

// end reports whether the line is still whole.
func (s *session) end() bool {
	s.line.expect(false)
	return s.unbind() && s.line.ctx.Err() == nil
}

func (s *session) close() {
	s.end()
	defer s.line.Cut()
	if s.Session != nil {
		defer time.AfterFunc(closeTimeout, s.line.Cut).Stop()
		_ = s.Close()
	}
}

// Create checks the size, because a server may report success for an upload
// that was cut.
func (s *session) Create(name string, r io.Reader) error {
	source := &upload{source: r, line: s.line}
	if err := s.Session.Create(name, source); err != nil {
		return s.line.explain(err)
	}
	stored, err := s.Size(name)
	if err == nil && stored != source.sent {
		err = fmt.Errorf("the server stored %d of the %d bytes that were sent", stored, source.sent)
	}
	return s.line.explain(err)
}

type upload struct {
	source io.Reader
	line   *Line
	sent   int64
}

func (u *upload) Read(p []byte) (int, error) {
	u.line.expect(false)
	defer u.line.expect(true)
	n, err := u.source.Read(p)
	u.sent += int64(n)
	return n, err
}

func (s *session) Open(name string, offset int64) (io.ReadCloser, int64, error) {
	body, size, err := s.Session.Open(name, offset)
	if err != nil {
		return nil, 0, s.line.explain(err)
	}
	s.line.expect(false)
	return download{body, s.line}, size, nil
}

type download struct {
	body io.ReadCloser
	line *Line
}

func (d download) Read(p []byte) (int, error) {
	d.line.expect(true)
	defer d.line.expect(false)
	n, err := d.body.Read(p)
	return n, d.line.explain(err)
}

func (d download) Close() error {
	d.line.expect(true)
	return d.body.Close()
}

func (s *session) ReadDir(dir string) (iter.Seq2[blobstore.Entry, error], error) {
	entries, err := s.Session.ReadDir(dir)
	return entries, s.line.explain(err)
}

func (s *session) Rename(from, to string) error { return s.line.explain(s.Session.Rename(from, to)) }
func (s *session) Remove(name string) error     { return s.line.explain(s.Session.Remove(name)) }
func (s *session) CheckDir(dir string) error    { return s.line.explain(s.Session.CheckDir(dir)) }
