package remote

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"
)

// Line is the sockets of one session. The protocol clients take no context, so
// a call is ended by closing all of them: when its context ends, or when an
// answer is due and no byte has moved for the timeout.
type Line struct {
	ctx     context.Context // ends when the line is cut, with the reason as its cause
	cut     context.CancelCauseFunc
	timeout time.Duration

	mu       sync.Mutex
	watchdog *time.Timer
	due      bool
}

func newLine(timeout time.Duration) *Line {
	l := &Line{timeout: timeout, due: true}
	l.ctx, l.cut = context.WithCancelCause(context.Background())
	l.watchdog = time.AfterFunc(timeout, func() { l.cut(fmt.Errorf("the server was silent for %v", timeout)) })
	return l
}

// Dial opens a socket on the line.
func (l *Line) Dial(address string) (*Socket, error) {
	conn, err := new(net.Dialer).DialContext(l.ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return &Socket{Conn: conn, line: l, forget: context.AfterFunc(l.ctx, func() { _ = conn.Close() })}, nil
}

// Cut closes every socket.
func (l *Line) Cut() { l.cut(net.ErrClosed) }

// expect starts or stops the watch. Waiting for the caller is not the
// server's silence.
func (l *Line) expect(due bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.due = due
	if due {
		l.watchdog.Reset(l.timeout)
	} else {
		l.watchdog.Stop()
	}
}

func (l *Line) progress() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.due {
		l.watchdog.Reset(l.timeout)
	}
}

// explain replaces "use of closed connection" and its like with the reason.
func (l *Line) explain(err error) error {
	if err != nil && l.ctx.Err() != nil {
		return context.Cause(l.ctx)
	}
	return err
}

// Socket is a TCP connection on a [Line].
type Socket struct {
	net.Conn
	line   *Line
	forget func() bool
}

func (s *Socket) Read(p []byte) (int, error) {
	defer s.line.progress()
	return s.Conn.Read(p)
}

func (s *Socket) Write(p []byte) (int, error) {
	defer s.line.progress()
	return s.Conn.Write(p)
}

// CloseWrite ends the sending half.
func (s *Socket) CloseWrite() error { return s.Conn.(*net.TCPConn).CloseWrite() }

// Close closes the socket, and leaves the line's others open.
func (s *Socket) Close() error {
	s.forget()
	return s.Conn.Close()
}
