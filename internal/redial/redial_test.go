package redial_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/claimbus/claimbus/internal/redial"
)

var errDown = errors.New("down")

type server struct {
	down           atomic.Bool
	dials, present atomic.Int32
	overlapped     atomic.Bool
}

type conn struct {
	server *server
	broken atomic.Bool
}

func (c *conn) Alive() bool { return !c.broken.Load() }

func (c *conn) Close() {
	time.Sleep(time.Second)
	c.server.present.Add(-1)
}

func (s *server) dial(context.Context) (*conn, error) {
	s.dials.Add(1)
	if s.down.Load() {
		return nil, errDown
	}
	if s.present.Add(1) > 1 {
		s.overlapped.Store(true)
	}
	time.Sleep(time.Second)
	return &conn{server: s}, nil
}

func TestConnectionsNeverOverlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s server
		h := redial.New(s.dial, time.Second, time.Minute)
		for range 10 {
			var callers sync.WaitGroup
			for range 64 {
				callers.Go(func() {
					if c, err := h.Get(t.Context()); err != nil || !c.Alive() {
						t.Errorf("no live connection: %v", err)
					}
				})
			}
			callers.Wait()
			c, _ := h.Get(t.Context())
			c.broken.Store(true)
		}
		h.Close()
		if s.dials.Load() != 10 || s.overlapped.Load() || s.present.Load() != 0 {
			t.Errorf("%d dials, overlapped %v, %d left", s.dials.Load(), s.overlapped.Load(), s.present.Load())
		}
		if _, err := h.Get(t.Context()); !errors.Is(err, redial.ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	})
}

func TestPausesGrowAndStartOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s server
		h := redial.New(s.dial, time.Second, time.Minute)
		defer h.Close()
		for range 2 {
			s.down.Store(true)
			s.dials.Store(0)
			for range 1000 { // 100 s hold pauses of 1, 2, 4, 8, 16, 32 and perhaps 60 s
				if _, err := h.Get(t.Context()); !errors.Is(err, errDown) {
					t.Fatal(err)
				}
				time.Sleep(100 * time.Millisecond)
			}
			if n := s.dials.Load(); n < 7 || n > 8 {
				t.Errorf("%d dials", n)
			}
			s.down.Store(false)
			time.Sleep(2 * time.Minute)
			c, err := h.Get(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			c.broken.Store(true)
		}
	})
}

func TestWaitingEndsWithTheContextAndDialWithClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := redial.New(func(ctx context.Context) (*conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}, time.Second, time.Minute)
		defer h.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := h.Get(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Error(err)
		}
	})
}
