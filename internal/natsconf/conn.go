package natsconf

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/claimbus/claimbus/internal/fault"
)

// Conn is one connection. It is safe for concurrent use.
type Conn struct {
	// NATS is for subscriptions, and for publishes that get no answer.
	NATS *nats.Conn

	config       Config
	socket       *socket
	version      string
	major, minor int
	inbox        string // the start of every request's reply subject
	life         context.Context
	end          context.CancelCauseFunc

	mu       sync.Mutex
	requests map[uint64]request // that await an answer, by the end of their reply subject
	lastID   uint64
	watches  map[*watch]struct{}
}

func newConn(config Config) *Conn {
	c := &Conn{config: config, requests: map[uint64]request{}, watches: map[*watch]struct{}{}}
	c.life, c.end = context.WithCancelCause(context.Background())
	return c
}

func (c *Conn) start(ctx context.Context, nc *nats.Conn, s *socket) error {
	c.NATS = nc
	c.socket = s
	c.version = nc.ConnectedServerVersion()
	_, _ = fmt.Sscanf(c.version, "%d.%d", &c.major, &c.minor)
	c.inbox = nc.NewInbox() + "."
	if _, err := c.Subscribe(c.inbox+"*", c.onAnswer); err != nil {
		return err
	}
	// The server has refused the subscription by the time that it answers a ping.
	if err := nc.FlushWithContext(ctx); err != nil {
		return err
	}
	return nc.LastError()
}

// Subscribe calls handle for one message after another. It drops none, so the
// caller must bound what it asks the server for.
func (c *Conn) Subscribe(subject string, handle nats.MsgHandler) (*nats.Subscription, error) {
	sub, err := c.NATS.Subscribe(subject, handle)
	if err != nil {
		return nil, Explain(err)
	}
	return sub, Explain(sub.SetPendingLimits(-1, -1))
}

// Alive reports whether the connection can still be used.
func (c *Conn) Alive() bool { return c.life.Err() == nil && !c.NATS.IsClosed() }

// Done is closed when the connection has broken.
func (c *Conn) Done() <-chan struct{} { return c.life.Done() }

// Err says why the connection broke, or is nil. It matches [fault.ErrUnavailable].
func (c *Conn) Err() error { return context.Cause(c.life) }

// Close is for the [Client], which owns the connection.
func (c *Conn) Close() {
	c.NATS.Close()
	c.onClosed(nil)
	_ = c.socket.Close()
	<-c.socket.queue.Done()
}

func (c *Conn) onClosed(cause error) {
	// The library's last error may be an old denial, which did not close anything.
	if cause == nil || errors.Is(cause, nats.ErrPermissionViolation) {
		cause = nats.ErrConnectionClosed
	}
	c.end(fmt.Errorf("%w: the connection to NATS ended: %w", fault.ErrUnavailable, cause))
}

// AtLeast reports whether the connected server has this version or a later one.
func (c *Conn) AtLeast(major, minor int) bool {
	return c.major > major || c.major == major && c.minor >= minor
}

// Version is the connected server's.
func (c *Conn) Version() string { return c.version }

// MaxPayload is the most that the server takes in one message, headers included.
func (c *Conn) MaxPayload() int { return int(c.NATS.MaxPayload()) }

// JetStream returns the library's interface. Its calls belong inside [Conn.Watch].
func (c *Conn) JetStream(options ...jetstream.JetStreamOpt) (jetstream.JetStream, error) {
	return jetstream.NewWithAPIPrefix(c.NATS, c.APISubject(""), options...)
}

type watch struct {
	prefixes []string
	cancel   context.CancelCauseFunc
}

// Watch returns a context that also ends when the connection breaks, or when the
// server denies a publish to a subject that has one of the prefixes. Its
// [context.Cause] then says which. Requests need no watch.
func (c *Conn) Watch(ctx context.Context, prefixes ...string) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	w := &watch{prefixes, cancel}
	c.mu.Lock()
	c.watches[w] = struct{}{}
	c.mu.Unlock()
	forget := context.AfterFunc(c.life, func() { cancel(c.Err()) })
	return ctx, func() {
		forget()
		cancel(nil)
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.watches, w)
	}
}

var deniedPublish = regexp.MustCompile(`Publish to (".*")`)

// onError passes a denial to whoever is waiting on its subject.
func (c *Conn) onError(err error) {
	match := deniedPublish.FindStringSubmatch(err.Error())
	if match == nil {
		return
	}
	subject, _ := strconv.Unquote(match[1])
	denial := fmt.Errorf("%w: this NATS user may not publish to %s", fault.ErrDenied, subject)
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, r := range c.requests {
		if r.subject == subject {
			c.answer(id, Answer{Err: denial})
		}
	}
	for w := range c.watches {
		for _, prefix := range w.prefixes {
			if strings.HasPrefix(subject, prefix) {
				w.cancel(denial)
			}
		}
	}
}
