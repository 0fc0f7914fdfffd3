package faultproxy

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/claimbus/claimbus/internal/pause"
)

const (
	chunkSize = 128 << 10
	// window is how many chunks may be on their way in one direction.
	window = 32
	// slack is how far a capped connection may run ahead of its rate or catch
	// up with it, so that it sleeps seldom and a late wake-up costs nothing.
	slack = 4 * time.Millisecond
)

var buffers = sync.Pool{New: func() any { return new([chunkSize]byte) }}

// link is a client's connection, and the one made to the server for it.
type link struct {
	proxy  *Proxy
	client *net.TCPConn
	ctx    context.Context
	cancel context.CancelFunc
	asked  atomic.Bool // the client has sent something since the last reply
}

// chunk is one read, on its way to the other side.
type chunk struct {
	buffer *[chunkSize]byte
	size   int
	read   time.Time
	err    error
}

func newLink(p *Proxy, client *net.TCPConn) *link {
	ctx, cancel := context.WithCancel(context.Background())
	return &link{proxy: p, client: client, ctx: ctx, cancel: cancel}
}

func (l *link) cut() {
	l.cancel()
	reset(l.client)
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}

func (l *link) run() {
	defer l.cancel()
	conn, err := new(net.Dialer).DialContext(l.ctx, "tcp", l.proxy.target)
	if err != nil {
		l.cut()
		return
	}
	server := conn.(*net.TCPConn)
	defer l.client.Close()
	defer server.Close()
	defer context.AfterFunc(l.ctx, func() { reset(server) })()

	var tap io.Writer
	if open := l.proxy.current().tap; open != nil {
		tap = open()
	}
	var both sync.WaitGroup
	both.Go(func() { l.forward(server, l.client, tap) })
	both.Go(func() { l.forward(l.client, server, nil) })
	both.Wait()
}

// forward copies one direction. Reading runs ahead of writing, so that latency
// delays bytes without slowing them.
func (l *link) forward(to, from *net.TCPConn, tap io.Writer) {
	chunks := make(chan chunk, window)
	go func() {
		defer close(chunks)
		for {
			c := chunk{buffer: buffers.Get().(*[chunkSize]byte)}
			c.size, c.err = from.Read(c.buffer[:])
			c.read = time.Now()
			if from == l.client {
				l.asked.Store(true)
			} else if c.size > 0 && l.asked.Swap(false) {
				c.read = c.read.Add(l.proxy.nextReply())
			}
			chunks <- c
			if c.err != nil {
				return
			}
		}
	}()

	var free time.Time // when the rate allows the next byte
	for c := range chunks {
		if err := l.deliver(to, c, tap, &free); errors.Is(err, io.EOF) {
			_ = to.CloseWrite()
		} else if err != nil {
			l.cut()
		}
		buffers.Put(c.buffer)
	}
}

func (l *link) deliver(to io.Writer, c chunk, tap io.Writer, free *time.Time) error {
	s := l.proxy.current()
	if s.resumed != nil {
		select {
		case <-s.resumed:
		case <-l.ctx.Done():
		}
	}
	due := c.read.Add(s.latency / 2)
	if s.rate > 0 {
		*free = later(*free, time.Now().Add(-slack)).Add(time.Duration(c.size) * time.Second / time.Duration(s.rate))
		if time.Until(*free) > slack {
			due = later(due, *free)
		}
	}
	if wait := time.Until(due); wait > 0 {
		_ = pause.For(l.ctx, wait)
	}
	if err := l.ctx.Err(); err != nil || c.size == 0 {
		return errors.Join(err, c.err)
	}
	if tap != nil {
		to = io.MultiWriter(tap, to)
	}
	_, err := to.Write(c.buffer[:c.size])
	return errors.Join(err, c.err)
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
