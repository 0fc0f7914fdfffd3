package natsconf

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	// backlogLimit is how many unsent bytes make publishers wait.
	backlogLimit = 2 << 20
	// writeChunk is more than pings could ever queue, so the peer is alive if it takes a whole one.
	writeChunk = 128 << 10
	// closeGrace is how long a closed socket goes on sending what it has.
	closeGrace = time.Second
)

// socket is a connection whose Write queues and returns. The library writes
// while it holds its one lock, so a server that stopped reading would otherwise
// block every call, and Close too. Publishers bound the queue with awaitRoom.
type socket struct {
	net.Conn
	silence time.Duration // after which the peer counts as dead
	wake    chan struct{}
	done    chan struct{} // closed when nothing more is written

	mu      sync.Mutex
	queued  []byte
	backlog int           // bytes queued or being written
	room    chan struct{} // if not nil, closed when the backlog falls below its limit
	closing bool
}

func newSocket(conn net.Conn, silence time.Duration) *socket {
	s := &socket{Conn: conn, silence: silence, wake: make(chan struct{}, 1), done: make(chan struct{})}
	go s.writeQueued()
	return s
}

func (s *socket) Read(p []byte) (int, error) {
	s.sawLife()
	return s.Conn.Read(p)
}

func (s *socket) sawLife() { _ = s.Conn.SetReadDeadline(time.Now().Add(s.silence)) }

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing {
		return 0, net.ErrClosed
	}
	s.queued = append(s.queued, p...)
	s.backlog += len(p)
	s.wakeWriter()
	return len(p), nil
}

func (s *socket) wakeWriter() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *socket) writeQueued() {
	defer close(s.done)
	defer s.abort()
	var taken []byte
	for range s.wake {
		s.mu.Lock()
		taken, s.queued = s.queued, taken[:0]
		last := s.closing
		s.mu.Unlock()
		for chunk := range slices.Chunk(taken, writeChunk) {
			if _, err := s.Conn.Write(chunk); err != nil {
				return
			}
			s.wrote(len(chunk))
		}
		if last {
			return
		}
	}
}

func (s *socket) wrote(n int) {
	if n == writeChunk {
		s.sawLife()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backlog -= n
	if s.room != nil && s.backlog < backlogLimit {
		close(s.room)
		s.room = nil
	}
}

// busy reports whether the socket has a good deal left to send.
func (s *socket) busy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.backlog >= writeChunk
}

// awaitRoom returns when the backlog is under its limit, or the socket has ended.
func (s *socket) awaitRoom(ctx context.Context) error {
	s.mu.Lock()
	if s.backlog < backlogLimit {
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
	}
	return ctx.Err()
}

// Close lets what is queued go out first, and does not wait for that.
func (s *socket) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closing = true
	s.wakeWriter()
	return s.Conn.SetWriteDeadline(time.Now().Add(closeGrace))
}

func (s *socket) abort() {
	_ = s.Close()
	_ = s.Conn.Close()
}

// The library's deadlines would replace the socket's own.

func (*socket) SetDeadline(time.Time) error      { return nil }
func (*socket) SetReadDeadline(time.Time) error  { return nil }
func (*socket) SetWriteDeadline(time.Time) error { return nil }
