package faultproxy_test

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/claimbus/claimbus/internal/testrig/faultproxy"
)

func echoProxy(t *testing.T) *faultproxy.Proxy {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_, _ = io.Copy(conn, conn)
			}()
		}
	}()
	return faultproxy.Start(t, listener.Addr().String())
}

func dial(t *testing.T, p *faultproxy.Proxy) net.Conn {
	conn, err := net.Dial("tcp", p.Address())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return conn
}

func echo(conn net.Conn, size int) error {
	sent, got := bytes.Repeat([]byte("abcd"), size/4), make([]byte, size)
	go func() { _, _ = conn.Write(sent) }()
	if _, err := io.ReadFull(conn, got); err != nil {
		return err
	}
	if !bytes.Equal(got, sent) {
		return errors.New("the bytes differ")
	}
	return nil
}

func TestCutAndRefuse(t *testing.T) {
	p := echoProxy(t)
	conn := dial(t, p)
	if err := echo(conn, 1<<20); err != nil {
		t.Fatal(err)
	}
	if n := p.Cut(); n != 1 || echo(conn, 4) == nil {
		t.Fatalf("cut %d connections, or the connection still works", n)
	}
	p.Refuse(true)
	if conn, err := net.Dial("tcp", p.Address()); err == nil && echo(conn, 4) == nil {
		t.Fatal("a refused connection works")
	}
	p.Refuse(false)
	if err := echo(dial(t, p), 4); err != nil {
		t.Fatal(err)
	}
}

func TestStall(t *testing.T) {
	p := echoProxy(t)
	conn := dial(t, p)
	p.Stall(true)
	_ = conn.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
	if err := echo(conn, 4); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("during a stall: %v", err)
	}
	p.Stall(false)
	_ = conn.SetReadDeadline(time.Time{})
	if _, err := io.ReadFull(conn, make([]byte, 4)); err != nil {
		t.Fatal(err)
	}
}

func TestShaping(t *testing.T) {
	for name, shape := range map[string]func(*faultproxy.Proxy){
		"latency": func(p *faultproxy.Proxy) { p.SetLatency(250 * time.Millisecond) },
		"rate":    func(p *faultproxy.Proxy) { p.SetRate(4 << 20) },
	} {
		t.Run(name, func(t *testing.T) {
			p := echoProxy(t)
			shape(p)
			start := time.Now()
			if err := echo(dial(t, p), 1<<20); err != nil || time.Since(start) < 200*time.Millisecond {
				t.Fatalf("after %v: %v", time.Since(start), err)
			}
		})
	}
}

type byteLimit struct{ left atomic.Int64 }

func (b *byteLimit) Write(p []byte) (int, error) {
	if b.left.Add(-int64(len(p))) < 0 {
		return 0, io.ErrShortWrite
	}
	return len(p), nil
}

func TestTap(t *testing.T) {
	p := echoProxy(t)
	var limit byteLimit
	limit.left.Store(8)
	p.Tap(func() io.Writer { return &limit })
	conn := dial(t, p)
	if err := echo(conn, 8); err != nil || limit.left.Load() != 0 {
		t.Fatalf("the tap missed %d bytes: %v", limit.left.Load(), err)
	}
	if echo(conn, 4) == nil {
		t.Fatal("the tap's error did not cut the connection")
	}
}

func TestSlowReplies(t *testing.T) {
	p := echoProxy(t)
	conn := dial(t, p)
	p.SlowReplies(1, 100*time.Millisecond)
	start := time.Now()
	if err := errors.Join(echo(conn, 4), echo(conn, 4)); err != nil || time.Since(start) < 200*time.Millisecond || p.Replies() != 2 {
		t.Fatalf("%d replies after %v: %v", p.Replies(), time.Since(start), err)
	}
}
