// Package writequeue lets writes to a connection return at once.
//
// Brokers' clients hold their locks while they write, so a server that stops
// reading would block every call, and Close too. Here a write only joins a buffer,
// which one goroutine drains. Senders bound that buffer with [Queue.AwaitRoom].
package writequeue

import (
	"context"
	"io"
	"net"
	"sync"
)

const (
	// flushSize is how much a corked queue gathers before it writes anyway.
	flushSize = 256 << 10
	// backlogSize is how much may wait to be written before senders wait too.
	backlogSize = 1 << 20
)

// Queue is a writer that is safe for concurrent use.
type Queue struct {
	conn io.WriteCloser
	wake chan struct{}
	done chan struct{}

	mu      sync.Mutex
	pending []byte
	writing int // bytes that have left pending, and are not all written
	corks   int
	room    chan struct{} // closed when pending is taken; nil if nobody waits
	err     error         // why it takes no more
}

// New starts a queue. It closes conn when it ends.
func New(conn io.WriteCloser) *Queue {
	q := &Queue{conn: conn, wake: make(chan struct{}, 1), done: make(chan struct{})}
	go q.drain()
	return q
}

func (q *Queue) Write(p []byte) (int, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err != nil {
		return 0, q.err
	}
	q.pending = append(q.pending, p...)
	if q.corks == 0 || len(q.pending) >= flushSize {
		q.signal()
	}
	return len(p), nil
}

// Cork holds writes back until Uncork, so that they leave together.
func (q *Queue) Cork() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.corks++
}

// Uncork flushes even if others have corked, so that they cannot starve it.
func (q *Queue) Uncork() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.corks--
	q.signal()
}

// Backlog is how many bytes are waiting or being written.
func (q *Queue) Backlog() int {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.pending) + q.writing
}

// AwaitRoom returns once little is waiting, or the queue has ended.
func (q *Queue) AwaitRoom(ctx context.Context) error {
	for {
		q.mu.Lock()
		if len(q.pending) < backlogSize || q.err != nil {
			q.mu.Unlock()
			return nil
		}
		if q.room == nil {
			q.room = make(chan struct{})
		}
		room := q.room
		q.mu.Unlock()
		select {
		case <-room:
		case <-q.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Finish refuses further writes, and ends the queue once the rest is written.
func (q *Queue) Finish() { q.refuse(net.ErrClosed) }

// Fail closes the connection now, and so drops what was not written.
func (q *Queue) Fail(cause error) {
	q.refuse(cause)
	_ = q.conn.Close()
}

// Err is the first failure, or [net.ErrClosed] after Finish.
func (q *Queue) Err() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.err
}

// Done is closed when nothing more is written.
func (q *Queue) Done() <-chan struct{} { return q.done }

func (q *Queue) refuse(cause error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.err == nil {
		q.err = cause
	}
	q.signal()
}

func (q *Queue) signal() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (q *Queue) drain() {
	defer close(q.done)
	var taken []byte
	for range q.wake {
		var err error
		taken, err = q.take(taken[:0])
		if len(taken) > 0 {
			if _, writeErr := q.conn.Write(taken); writeErr != nil {
				err = writeErr
			}
		}
		if err != nil {
			q.Fail(err)
			return
		}
		q.mu.Lock()
		q.writing = 0
		q.mu.Unlock()
		if cap(taken) > 4*backlogSize {
			taken = nil // one huge message should not keep its memory
		}
	}
}

// take trades an empty buffer for what is pending. With an error, that is the last.
func (q *Queue) take(empty []byte) ([]byte, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	taken := q.pending
	q.pending = empty
	q.writing = len(taken)
	if q.room != nil {
		close(q.room)
		q.room = nil
	}
	return taken, q.err
}
