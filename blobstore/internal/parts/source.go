package parts

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"

	"github.com/claimbus/claimbus/blobstore/internal/exact"
)

// part is a piece of a blob that can be sent any number of times.
type part struct {
	data         io.ReaderAt
	offset, size int64
	free         func()
}

// send lends the part to one request. An HTTP client may read a body after the
// request has returned, and takes a source's failure for the network's; neither
// gets past here.
func (p part) send(ctx context.Context, request func(context.Context, *io.SectionReader) error) error {
	lent := &loan{data: p.data}
	err := request(ctx, io.NewSectionReader(lent, p.offset, p.size))
	if failure := lent.end(); failure != nil {
		return fmt.Errorf("read the source: %w", failure)
	}
	return err
}

type loan struct {
	mu      sync.Mutex
	data    io.ReaderAt // nil once the loan has ended
	failure error
}

func (l *loan) ReadAt(p []byte, offset int64) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.data == nil {
		return 0, fs.ErrClosed
	}
	n, err := l.data.ReadAt(p, offset)
	if err == nil || err == io.EOF {
		if n == len(p) {
			return n, nil
		}
		err = errShort
	}
	// No bytes come with the error, or they could complete the request.
	l.failure = err
	return 0, err
}

func (l *loan) end() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.data = nil
	return l.failure
}

var errShort = errors.New("it ended before its stated size")

// stream is a source that can be read once.
type stream struct {
	ctx    context.Context
	r      *exact.Reader
	peeked []byte
	ended  bool
}

func (s *stream) Read(p []byte) (int, error) {
	if n := copy(p, s.peeked); n > 0 {
		s.peeked = nil
		return n, nil
	}
	n, err := s.r.Read(p)
	s.ended = err == io.EOF //nolint:errorlint // only a bare EOF is the end
	return n, err
}

// peek reads a byte ahead, so that done knows the answer.
func (s *stream) peek() error {
	for next := make([]byte, 1); !s.ended && s.peeked == nil; {
		n, err := s.Read(next)
		if err != nil && !s.ended {
			return err
		}
		if n > 0 {
			s.peeked = next
		}
	}
	return nil
}

func (s *stream) done() bool { return s.ended && s.peeked == nil }

// next cuts a part of up to size bytes.
func (s *stream) next(size int64) (part, error) {
	if size > largestBuffered {
		return s.spool(size)
	}
	data := new(buffer)
	fill := func(size int64) error {
		if err := data.fill(s, size); err != nil {
			return err
		}
		return s.peek()
	}
	// One block is free of charge: a small blob never waits, and a source that
	// has nothing to give keeps nobody waiting.
	err := fill(min(size, blockSize))
	if err == nil && s.done() {
		return part{data: data, size: data.size, free: data.free}, nil
	}
	if err == nil {
		err = reserveFor(s.ctx, size, func() error { return fill(size) })
	}
	if err != nil {
		data.free()
		return part{}, err
	}
	held := min(size, int64(len(data.blocks))*blockSize)
	budget.Release(size - held)
	return part{data: data, size: data.size, free: func() {
		data.free()
		budget.Release(held)
	}}, nil
}

// spool keeps a part in a temporary file. Only a stream of tens of gigabytes
// has parts that need it.
func (s *stream) spool(size int64) (part, error) {
	file, err := os.CreateTemp("", "claimbus-part-")
	if err != nil {
		return part{}, fmt.Errorf("hold a part of %d bytes: %w", size, err)
	}
	_ = os.Remove(file.Name()) // where an open file can go, a killed process leaves none
	p := part{data: file, free: func() {
		_ = file.Close()
		_ = os.Remove(file.Name())
	}}
	p.size, err = io.Copy(file, io.LimitReader(s, size))
	if err == nil {
		err = s.peek()
	}
	if err != nil {
		p.free()
		return part{}, err
	}
	return p, nil
}
