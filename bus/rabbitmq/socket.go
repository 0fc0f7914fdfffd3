package rabbitmq

import (
	"bufio"
	"io"
	"net"
	"time"

	"github.com/claimbus/claimbus/internal/writequeue"
)

const readBufferSize = 128 << 10

// socket lies beneath the AMQP client, which has small buffers, flushes after
// every publish and acknowledgement, and holds its locks while it writes.
//
// It has no SetReadDeadline, or the client would wake a goroutine to call that
// for every frame.
type socket struct {
	*writequeue.Queue
	reader *bufio.Reader
}

// newSocket closes raw, which lies beneath any TLS, since TLS's own Close can block.
func newSocket(raw, stream net.Conn, silence time.Duration) *socket {
	type writeCloser struct {
		io.Writer
		io.Closer
	}
	return &socket{
		Queue:  writequeue.New(writeCloser{stream, raw}),
		reader: bufio.NewReaderSize(impatientReader{stream, silence}, readBufferSize),
	}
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
		s.Fail(err)
	}
	return n, err
}

func (s *socket) Close() error {
	s.Fail(net.ErrClosed)
	<-s.Done()
	return nil
}
