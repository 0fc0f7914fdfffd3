package rabbitmq

import (
	"bufio"
	"context"
	"net"
	"sync"
	"time"
)

const (
	readBufferSize = 128 << 10
	// flushSize is how much a corked socket gathers before it writes anyway.
	flushSize = 256 << 10
	// backlogSize is how much may wait to be written before senders wait too.
	backlogSize = 1 << 20
)

// socket lies beneath the AMQP client, which has small buffers, flushes after
// every publish and acknowledgement, and holds its locks while it writes. Here
// a write only joins a buffer that one goroutine drains, so writes are joined
// and a broker that stops reading blocks nobody.
//
// It has no SetReadDeadline, or the client would wake a goroutine to call that
// for every frame.
type socket struct {
	raw    net.Conn // beneath any TLS, whose own Close can block
	stream net.Conn
	reader *bufio.Reader
	wake   chan struct{}
	done   chan struct{} // closed when the writing goroutine has ended

	mu      sync.Mutex
	pending []byte
	corks   int
	room    chan struct{} // closed when pending is taken; nil if nobody waits
	err     error         // the first failure
}

func newSocket(raw, stream net.Conn, silence time.Duration) *socket {
	s := &socket{
		raw:    raw,
		stream: stream,
		reader: bufio.NewReaderSize(impatientReader{stream, silence}, readBufferSize),
		wake:   make(chan struct{}, 1),
		done:   make(chan struct{}),
	}
	go s.drain()
	return s
}

// impatientReader fails when not even a heartbeat arrives.
type impatientReader struct {
	conn    net.Conn
	silence time.Duration
}

func (r impatientReader) Read(p []byte) (int, error) {
	_ = r.conn.SetReadDeadline(time.Now().Add(r.silence)) // Read reports a closed connection
	return r.conn.Read(p)
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.reader.Read(p)
	if err != nil {
		s.fail(err)
	}
	return n, err
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return 0, s.err
	}
	s.pending = append(s.pending, p...)
	if s.corks == 0 || len(s.pending) >= flushSize {
		signal(s.wake)
	}
	return len(p), nil
}

// cork holds writes back until uncork.
func (s *socket) cork() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.corks++
}

// uncork flushes even if others have corked, so that they cannot starve it.
func (s *socket) uncork() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.corks--
	signal(s.wake)
}

// awaitRoom returns once the backlog is small, or the socket has failed.
func (s *socket) awaitRoom(ctx context.Context) error {
	for {
		s.mu.Lock()
		if len(s.pending) < backlogSize || s.err != nil {
			s.mu.Unlock()
			return nil
		}
		if s.room == nil {
			s.room = make(chan struct{})
		}
		room := s.room
		s.mu.Unlock()
		select {
		case <-room:
		case <-s.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *socket) drain() {
	defer close(s.done)
	var writing []byte
	for range s.wake {
		s.mu.Lock()
		writing, s.pending = s.pending, writing[:0]
		if s.room != nil {
			close(s.room)
			s.room = nil
		}
		err := s.err
		s.mu.Unlock()
		if err == nil && len(writing) > 0 {
			_, err = s.stream.Write(writing)
		}
		if err != nil {
			s.fail(err)
			return
		}
		if cap(writing) > 4*backlogSize {
			writing = nil // one huge message should not keep its memory
		}
	}
}

// fail cuts the connection, and drops what was not written.
func (s *socket) fail(cause error) {
	s.mu.Lock()
	if s.err == nil {
		s.err = cause
	}
	s.mu.Unlock()
	_ = s.raw.Close()
	signal(s.wake)
}

func (s *socket) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *socket) Close() error {
	s.fail(net.ErrClosed)
	<-s.done
	return nil
}

// signal wakes the one reader of a channel with room for one value.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
