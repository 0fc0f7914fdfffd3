// Package faultproxy is a loopback TCP proxy for tests. It cuts, refuses,
// stalls and slows connections, and shows what clients send.
package faultproxy

import (
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"
)

// Proxy forwards connections to one server. It is safe for concurrent use, and
// a change of its settings also applies to connections that are already open.
type Proxy struct {
	target   string
	listener net.Listener
	running  sync.WaitGroup

	mu       sync.Mutex
	settings settings
	links    map[*link]struct{}
	accepted int
	replies  int
	random   *rand.Rand
	closed   bool
}

type settings struct {
	refuse    bool
	resumed   chan struct{} // not nil during a stall, and closed at its end
	latency   time.Duration
	rate      int
	slowShare float64
	slowBy    time.Duration
	tap       func() io.Writer
}

// Start proxies to target, a host and port, until the test ends.
func Start(t testing.TB, target string) *Proxy {
	t.Helper()
	p, err := Listen(target)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

// Listen is [Start] for a program that is not a test, and must call Close.
func Listen(target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{target: target, listener: listener, links: map[*link]struct{}{}, random: rand.New(rand.NewPCG(1, 2))}
	p.running.Go(p.accept)
	return p, nil
}

// Address is the host and port for clients to dial.
func (p *Proxy) Address() string { return p.listener.Addr().String() }

// Cut resets every open connection, and returns how many there were.
func (p *Proxy) Cut() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	n := len(p.links)
	for l := range p.links {
		l.cut()
	}
	clear(p.links)
	return n
}

// Refuse sets whether new connections are reset as soon as they are made.
func (p *Proxy) Refuse(on bool) { p.change(func(s *settings) { s.refuse = on }) }

// Stall sets whether bytes are held back in both directions, as by a network
// that has gone silent. Nothing is lost.
func (p *Proxy) Stall(on bool) {
	p.change(func(s *settings) {
		switch {
		case on && s.resumed == nil:
			s.resumed = make(chan struct{})
		case !on && s.resumed != nil:
			close(s.resumed)
			s.resumed = nil
		}
	})
}

// SetLatency adds d to a round trip, half in each direction. It does not limit
// throughput below 4 MiB for each d/2.
func (p *Proxy) SetLatency(d time.Duration) { p.change(func(s *settings) { s.latency = d }) }

// SetRate caps each direction of each connection. Zero removes the cap.
func (p *Proxy) SetRate(bytesPerSecond int) {
	p.change(func(s *settings) { s.rate = bytesPerSecond })
}

// SlowReplies holds back a random share of the server's replies. A reply is what
// the server sends first after the client has sent something.
func (p *Proxy) SlowReplies(share float64, by time.Duration) {
	p.change(func(s *settings) {
		s.slowShare = share
		s.slowBy = by
	})
}

// Replies counts the replies so far.
func (p *Proxy) Replies() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.replies
}

// nextReply counts a reply, and returns how long to hold it back.
func (p *Proxy) nextReply() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.replies++
	if p.random.Float64() < p.settings.slowShare {
		return p.settings.slowBy
	}
	return 0
}

// Tap calls open for each later connection, and writes to the result what the
// client sends, just before forwarding it. An error from Write cuts that
// connection. A nil open ends tapping, and a nil result skips one connection.
func (p *Proxy) Tap(open func() io.Writer) { p.change(func(s *settings) { s.tap = open }) }

// Accepted counts the connections made so far, refused ones too.
func (p *Proxy) Accepted() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.accepted
}

// Open counts the connections that are open now.
func (p *Proxy) Open() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.links)
}

// Close cuts every connection, and waits for the proxy's goroutines.
func (p *Proxy) Close() {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	_ = p.listener.Close()
	p.Cut()
	p.running.Wait()
}

func (p *Proxy) change(edit func(*settings)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	edit(&p.settings)
}

func (p *Proxy) current() settings {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.settings
}

func (p *Proxy) accept() {
	for {
		conn, err := p.listener.Accept()
		if err != nil {
			return
		}
		l := newLink(p, conn.(*net.TCPConn))
		p.mu.Lock()
		p.accepted++
		if p.closed || p.settings.refuse {
			l.cut()
		} else {
			p.links[l] = struct{}{}
			p.running.Go(func() {
				l.run()
				p.mu.Lock()
				defer p.mu.Unlock()
				delete(p.links, l)
			})
		}
		p.mu.Unlock()
	}
}
